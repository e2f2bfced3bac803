# A small shop with a tool of every kind that a pack aims at. logs_round_trip.py records its logs.
version: 1
name: shop
tools:
  - name: list_orders
    sql: SELECT id FROM orders ORDER BY id
  - name: get_order
    parameters: {type: object, properties: {id: {type: integer}}, required: [id]}
    sql: SELECT * FROM orders WHERE id = :id
  - name: ship
    parameters: {type: object, properties: {ids: {type: array, items: {type: integer}}}, required: [ids]}
    sql: UPDATE orders SET shipped = 1 WHERE id IN (SELECT value FROM json_each(:ids)) RETURNING id
  - name: refund
    parameters: {type: object, properties: {id: {type: integer}, amount: {type: integer}}, required: [id, amount]}
    sql: UPDATE orders SET refunded = :amount WHERE id = :id RETURNING id, refunded
  - name: refresh_token
    read_only: false
    sql: SELECT 'renewed' AS token
state:
  tables:
    orders:
      rows: [5, 9]
      columns: {id: {range: [100, 999], unique: true}, total: {range: [10, 2000]}, shipped: 0, refunded: 0}
vars:
  ids: {sql: SELECT id FROM orders ORDER BY id, pick: all}
  id: {sql: SELECT id FROM orders}
  total: {sql: "SELECT total FROM orders WHERE id = :id"}
tasks:
  - id: ship
    prompt: Ship every order, and refund order {id}.
    checks:
      - {sql: SELECT count(*) FROM orders WHERE NOT shipped, equals: 0}
    solution:
      - {name: list_orders}
      - {name: ship, arguments: {ids: "{ids}"}}
      - {name: get_order, arguments: {id: "{id}"}}
      - {name: refund, arguments: {id: "{id}", amount: "{total}"}}
      - {name: get_order, arguments: {id: "{id}"}}
      - {name: list_orders}
  - id: refund
    prompt: Refund order {id}, and ship every order.
    checks:
      - {sql: SELECT count(*) FROM orders WHERE NOT shipped, equals: 0}
    solution:
      - {name: get_order, arguments: {id: "{id}"}}
      - {name: refund, arguments: {id: "{id}", amount: "{total}"}}
      - {name: list_orders}
      - {name: ship, arguments: {ids: "{ids}"}}
      - {name: list_orders}
      - {name: get_order, arguments: {id: "{id}"}}
      - {name: get_order, arguments: {id: "{id}"}}
      - {name: list_orders}
reward: {give_up: 0.2}
