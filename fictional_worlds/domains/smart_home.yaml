version: 1
description: The devices of a smart home.

tables:
  rooms:
    rows: 8
    columns:
      name: {pattern: "[Front|Back|Upper|Guest] [hall|kitchen|study|bedroom|porch]"}
      level: [ground, first, attic]
      temperature: {range: [15, 26]}
  devices:
    rows: 16
    columns:
      name: {pattern: "[desk|floor|wall|door|corner] [lamp|fan|heater|camera|speaker|plug]"}
      power: [enabled, disabled, standby]
      mode: [eco, normal, night, boost]
      brightness: {range: [10, 90]}
      room: {references: rooms}

actions:
  enable: {table: devices, column: power, value: enabled}
  disable: {table: devices, column: power, value: disabled}
