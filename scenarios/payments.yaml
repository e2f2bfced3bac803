# Four faults that each want another answer: wait, renew the token, look before paying again, and give up.
version: 1
name: payments
description: The payment service of a small shop. It answers in JSON.

tools:
  - name: get_order
    description: An order's total, and how much of that has been refunded.
    parameters:
      type: object
      properties: {order: {type: integer}}
      required: [order]
    sql: >-
      SELECT total, (SELECT coalesce(sum(amount), 0) FROM refunds WHERE order_id = :order) AS refunded
      FROM orders WHERE id = :order

  - name: refund
    description: Pay an amount back to the customer. Each call pays again.
    parameters:
      type: object
      properties: {order: {type: integer}, amount: {type: integer}}
      required: [order, amount]
    sql: INSERT INTO refunds VALUES (:order, :amount) RETURNING 'refunded' AS status

  - name: refresh_token
    description: Get a new access token.
    read_only: false
    sql: SELECT 'renewed' AS token

state:
  schema: >-
    CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER NOT NULL);
    CREATE TABLE refunds (order_id INTEGER NOT NULL, amount INTEGER NOT NULL)
  tables:
    orders:
      rows: 4
      columns:
        id: {range: [100, 139], unique: true}
        total: {range: [40, 79]}

perturbations:
  - name: rate_limited
    probability: 0.15
    lasts: {seconds: 30}
    effect: {kind: error, message: ["429 Too Many Requests. Retry-After: {retry_after}", "429: slow down for {retry_after} s"]}

  - name: expired
    probability: 0.15
    lasts: {until: refresh_token}
    effect: {kind: error, message: [401 Unauthorized, "401: the access token has expired"]}

  - name: lost_reply
    tools: [refund]
    probability: 0.35
    max_in_a_row: 2
    effect: {kind: timeout}

  - name: gone
    tools: [refund]
    probability: 0.15
    per: episode
    effect: {kind: error, message: [410 Gone, "410: this endpoint was retired"]}

vars:
  order: {sql: SELECT id FROM orders}
  total: {sql: "SELECT total FROM orders WHERE id = :order"}

holdout: 0.2

tasks:
  - id: refund
    prompt: Refund order {order} in full.
    checks:
      - {sql: "SELECT sum(amount) FROM refunds WHERE order_id = :order", equals: "{total}"}
      - {unchanged: "SELECT * FROM refunds WHERE order_id != :order"}
    solution:
      - {name: get_order, arguments: {order: "{order}"}}
      - {name: refund, arguments: {order: "{order}", amount: "{total}"}}
      - {answer: Done.}

limits: {calls: 16}
reward: {give_up: 0.2}
