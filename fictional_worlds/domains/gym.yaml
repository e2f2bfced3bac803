version: 1
description: A gym's memberships.

tables:
  trainers:
    rows: 8
    columns:
      name: {fake: last_name}
      speciality: [yoga, boxing, rowing, weights]
      phone: {pattern: "555-####"}
  members:
    rows: 16
    columns:
      name: {fake: last_name}
      status: [active, frozen, expired]
      plan: [monthly, yearly, student]
      visits: {range: [0, 60]}
      renewal: {dates: [2026-01-05, 2026-12-20]}
      trainer: {references: trainers}

actions:
  freeze: {table: members, column: status, value: frozen}
  renew: {table: members, column: status, value: active}
