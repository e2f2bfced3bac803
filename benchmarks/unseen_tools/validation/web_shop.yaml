# The back office of an online shop, where orders are shipped or cancelled.
name: web_shop

tools:
  - name: orders_unshipped
    description: Return a customer's orders that have not shipped yet.
    parameters: {type: object, properties: {customer: {type: string}}, required: [customer]}
    sql: SELECT id AS order_no, total FROM orders WHERE customer = :customer AND status = 'paid' ORDER BY id
  - name: orders_ship
    description: Mark orders as shipped.
    parameters: {type: object, properties: {order_nos: {type: array, items: {type: integer}}}, required: [order_nos]}
    sql: >-
      UPDATE orders SET status = 'shipped'
      WHERE id IN (SELECT value FROM json_each(:order_nos)) RETURNING id AS order_no, status
  - name: orders_cancel
    description: Cancel one order.
    parameters: {type: object, properties: {order_no: {type: integer}}, required: [order_no]}
    sql: UPDATE orders SET status = 'cancelled' WHERE id = :order_no RETURNING id AS order_no, status
    reply: row

state:
  tables:
    orders:
      rows: [8, 11]
      columns:
        id: {range: [1001, 1099], unique: true}
        customer: &customers [Okafor, Lindgren, Moreau]
        status: [paid, paid, paid, paid, shipped]
        total: {range: [12, 95], unique: true}

perturbations:
  - name: backend_hiccup
    probability: 0.25
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - '{"errors": [{"code": "INTERNAL", "retryable": true}]}'
        - '{"errors": [{"code": "LOCK_CONTENTION", "detail": "Please resubmit."}]}'
  - {name: paged_orders, tools: [orders_unshipped], probability: 0.7, per: episode,
     effect: {kind: paginate, page_size: 2, cursor_argument: after, items: orders, next_cursor: end_cursor}}
  - {name: index_catching_up, tools: [orders_unshipped], probability: 0.25, max_in_a_row: 1,
     effect: {kind: incomplete}}
  - {name: some_not_shipped, tools: [orders_ship], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: order_nos}}

vars:
  customer: *customers
  waiting:
    sql: SELECT id FROM orders WHERE customer = :customer AND status = 'paid' ORDER BY id
    pick: all
    at_least: 2

tasks:
  - id: ship
    split: test
    prompt: Mark all unshipped orders of customer {customer} as shipped.
    checks:
      - sql: SELECT count(*) FROM orders WHERE id IN (SELECT value FROM json_each(:waiting)) AND status != 'shipped'
        equals: 0
      - {unchanged: "SELECT * FROM orders WHERE id NOT IN (SELECT value FROM json_each(:waiting))"}
      - {unchanged: "SELECT id, total FROM orders"}
    solution:
      - {name: orders_unshipped, arguments: {customer: "{customer}"}}
      - {name: orders_ship, arguments: {order_nos: "{waiting}"}}
  - id: largest
    split: test
    prompt: What is the highest total among the unshipped orders of {customer}? Reply with only the number.
    vars: {top: {sql: "SELECT max(total) FROM orders WHERE customer = :customer AND status = 'paid'"}}
    checks:
      - answer: {equals: "{top}"}
      - {unchanged: "SELECT * FROM orders"}
    solution: [{name: orders_unshipped, arguments: {customer: "{customer}"}}, {answer: "{top}"}]

limits: {calls: 16}
