version: 1
description: The tools share a budget of three calls in any five turns. A refused call takes a turn, and none of the budget.
perturbations:
  - name: too_many_requests
    instruction: Refuse with HTTP 429, and say that the limit lifts after a short while.
    probability: 0.5
    per: episode
    effect: {kind: rate_limit, calls: 3, window: 5, message: 429 Too Many Requests. The limit lifts shortly; try again.}
