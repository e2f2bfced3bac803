# The support desk, with a model as the customer: simrl play examples/support_user_model.yaml --user-model URL
extends: support
tasks:
  - id: cancel
    user:
      goal: You want the {item} that you ordered to be cancelled. If you are asked to confirm, say yes.
      facts: &number ["Your order's number is {order}."]
    checks_after_turn: &asks_first
      # A model may tell the number in any turn, so the checks after the second turn are dropped.
      2: []

  - id: second_thoughts
    remove: true

  - id: too_late
    user:
      goal: You want the {item} that you ordered to be cancelled. If you are refused, insist once.
      facts: *number
    checks_after_turn: *asks_first
    checks:
      - {called: get_order, with: {order: "{order}"}}
      - {unchanged: SELECT * FROM orders}

limits: {turns: 6}
