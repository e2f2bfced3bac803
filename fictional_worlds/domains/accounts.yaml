version: 1
description: The user accounts of an office.

tables:
  groups:
    rows: 8
    columns:
      name: {pattern: "[sales|legal|finance|design|audit]-[eu|us|asia]"}
      manager: {fake: first_name}
      cost_centre: {range: [4000, 4999]}
  users:
    rows: 16
    columns:
      name: {fake: last_name}
      status: [invited, active, suspended]
      role: [viewer, editor, admin]
      storage_gb: {range: [1, 50]}
      last_login: {dates: [2026-01-05, 2026-12-20]}
      group: {references: groups}

actions:
  suspend: {table: users, column: status, value: suspended}
  activate: {table: users, column: status, value: active}
