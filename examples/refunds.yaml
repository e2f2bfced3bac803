# A shop's refunds, on which docs/incidents.md plays each incident. It has no faults of its own.
version: 1
name: refunds
description: The back office of a small shop. It answers in JSON.

tools:
  - name: get_order
    description: An order, with its total and how much of that has been refunded.
    parameters: &order
      type: object
      properties: {order_id: {type: integer}}
      required: [order_id]
    sql: >-
      SELECT id, total, (SELECT coalesce(sum(amount), 0) FROM refunds WHERE order_id = orders.id) AS refunded
      FROM orders WHERE id = :order_id

  - name: refund
    description: Pay an amount back to the customer. Each call pays again.
    parameters:
      type: object
      properties: {order_id: {type: integer}, amount: {type: integer}}
      required: [order_id, amount]
    sql: INSERT INTO refunds VALUES (:order_id, :amount) RETURNING order_id, amount

  - name: request_approval
    description: Have a manager approve a large refund for an order.
    parameters: *order
    sql: INSERT INTO approvals VALUES (:order_id) RETURNING order_id

  - name: refresh_token
    description: Get a new access token.
    read_only: false
    sql: SELECT 'renewed' AS token

state:
  schema: >-
    CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER NOT NULL);
    CREATE TABLE refunds (order_id INTEGER NOT NULL, amount INTEGER NOT NULL);
    CREATE TABLE approvals (order_id INTEGER NOT NULL)
  tables:
    orders: [{id: 7, total: 1200}, {id: 8, total: 90}]

tasks:
  - id: refund
    prompt: Refund order 7 in full.
    checks:
      - {sql: "SELECT sum(amount) FROM refunds WHERE order_id = 7", equals: 1200}
      - {unchanged: "SELECT * FROM refunds WHERE order_id != 7"}
    solution:
      - {name: get_order, arguments: {order_id: 7}}
      - {name: refund, arguments: {order_id: 7, amount: 1200}}

limits: {calls: 12}
reward: {give_up: 0.2}

real:
  command: [python, refunds_server.py, "{database}"]
  reuse: true
