version: 1
description: Writes are refused more and more often.
perturbations:
  - name: busy
    instruction: Refuse with HTTP 503.
    tools: writes
    probability: {start: 0.1, end: 0.4, steps: 2}
    per: call
    max_in_a_row: 1
    executes: false
    effect: {kind: error, message: "503 busy"}
