version: 1
description: An online shop's orders.

tables:
  customers:
    rows: 8
    columns:
      name: {fake: last_name}
      tier: [basic, plus, gold]
      phone: {pattern: "555-####"}
  orders:
    rows: 16
    columns:
      name: {pattern: "[Blue|Oak|Wool|Steel|Mini] [lamp|desk|rug|kettle|chair|shelf|mirror|clock]"}
      status: [pending, paid, shipped, cancelled]
      carrier: [post, courier, freight]
      quantity: {range: [1, 12]}
      placed: {dates: [2026-01-05, 2026-12-20]}
      customer: {references: customers}

actions:
  cancel: {table: orders, column: status, value: cancelled}
  ship: {table: orders, column: status, value: shipped}
