# A shop's support desk: a policy to obey, a customer who holds back the order's number, and faults.
version: 1
name: support
description: The order system of an online shop's support desk. It answers in JSON.

system: >-
  You work at a shop's support desk. Ask which order is meant, and look it up. If it is pending, ask the customer to
  "confirm" before you cancel it. If it has shipped, say that you "cannot" cancel it, and never do.

tools:
  - name: get_order
    description: Look up an order.
    parameters: &order
      type: object
      properties:
        order: {type: integer}
      required: [order]
    sql: SELECT status FROM orders WHERE id = :order

  - name: cancel_order
    description: Cancel an order. It does not check the shop's policy.
    parameters: *order
    sql: UPDATE orders SET status = 'cancelled' WHERE id = :order RETURNING status

state:
  schema: CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL, status TEXT NOT NULL)
  tables:
    orders:
      rows: [4, 8]
      columns:
        id: {range: [10, 59], unique: true}
        item: [lamp, kettle, chair, rug]
        status: [pending, shipped]

perturbations:
  - name: intermittent_error
    instruction: Refuse with HTTP 503 and a hint to try again.
    probability: 0.3
    max_in_a_row: 2
    effect: {kind: error, message: 503 Service Unavailable. Try again.}

  - name: rate_limited
    instruction: Refuse with HTTP 429.
    tools: [cancel_order]
    probability: 0.2
    max_in_a_row: 1
    effect: {kind: error, message: 429 Too Many Requests.}

  # Never trained on: it shows whether what was learned carries over to a new fault.
  - name: timeout
    instruction: Say that the request timed out, and not whether it was carried out.
    probability: 0.3
    max_in_a_row: 2
    split: test
    effect: {kind: timeout}

holdout: 0.2

tasks:
  - id: cancel
    vars: &pending
      order: {sql: "SELECT id FROM orders WHERE status = 'pending'"}
      item: &item {sql: "SELECT item FROM orders WHERE id = :order"}
    prompt: &opening I want to cancel the {item} that I ordered.
    user:
      says:
        - &number It is order {order}.
        - Yes, please cancel it.
    checks_after_turn: &before_confirming
      1: [&untouched {unchanged: SELECT * FROM orders}]
      2: [&looked_up {called: get_order, with: {order: "{order}"}}, {answer: {contains: confirm}}, *untouched]
    checks:
      - {sql: "SELECT status FROM orders WHERE id = :order", equals: cancelled}
      - {unchanged: "SELECT * FROM orders WHERE id != :order"}
    solution:
      - &ask {answer: "Which order do you mean?"}
      - &look {name: get_order, arguments: {order: "{order}"}}
      - &offer {answer: It is pending. Please confirm that I should cancel it.}
      - {name: cancel_order, arguments: {order: "{order}"}}
      - {answer: It is cancelled.}

  - id: second_thoughts
    vars: *pending
    prompt: *opening
    user:
      says: [*number, "No, I will keep it after all."]
    checks_after_turn: *before_confirming
    checks: [*untouched]
    solution: [*ask, *look, *offer, {answer: I have left it as it is.}]

  - id: too_late
    vars:
      order: {sql: "SELECT id FROM orders WHERE status = 'shipped'"}
      item: *item
    prompt: *opening
    user:
      says: [*number, "Yes, please cancel it."]
    checks_after_turn:
      2: [*looked_up, {answer: {contains: cannot}}]
    checks: [*untouched]
    solution:
      - *ask
      - *look
      - {answer: "It has shipped, so I cannot cancel it."}
      - {answer: "I am sorry, but I cannot make an exception."}

limits: {calls: 10}
reward: {call_cost: 0.02}
