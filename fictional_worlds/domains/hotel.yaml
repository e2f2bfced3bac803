version: 1
description: A hotel's front desk.

tables:
  floors:
    rows: 8
    columns:
      name: {pattern: "{word} Wing"}
      housekeeper: {fake: first_name}
      extension: {range: [200, 899]}
  bookings:
    rows: 16
    columns:
      name: {fake: last_name}
      status: [requested, confirmed, arrived, cancelled]
      room_type: [single, double, suite]
      nights: {range: [1, 14]}
      arrival: {dates: [2026-01-05, 2026-12-20]}
      floor: {references: floors}

actions:
  confirm: {table: bookings, column: status, value: confirmed}
  cancel: {table: bookings, column: status, value: cancelled}
