version: 1
description: The alerts of a monitoring system.

tables:
  hosts:
    rows: 8
    columns:
      name: {pattern: "[mail|dns|vpn|git|nas]-#"}
      rack: {pattern: "R##"}
      cores: {range: [2, 64]}
  alerts:
    rows: 16
    columns:
      name: {pattern: "[High|Low|Unstable] [latency|memory|voltage|throughput|pressure|signal]"}
      state: [firing, acknowledged, silenced, resolved]
      severity: [info, warning, critical]
      threshold: {range: [10, 95]}
      since: {dates: [2026-01-05, 2026-12-20]}
      host: {references: hosts}

actions:
  acknowledge: {table: alerts, column: state, value: acknowledged}
  silence: {table: alerts, column: state, value: silenced}
  resolve: {table: alerts, column: state, value: resolved}
