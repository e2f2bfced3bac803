version: 1
description: A write times out, and has usually gone through. Sending it again without looking may do it twice.
perturbations:
  - name: reply_lost
    tools: writes
    probability: 0.3
    max_in_a_row: 1
    executes: 0.7
    effect:
      kind: timeout
      message:
        - 504 Gateway Timeout
        - "ReadTimeout: no response after 30 seconds"
        - "MCP error -32001: Request timed out"
        - '{"error": {"code": "DEADLINE_EXCEEDED", "message": "The deadline passed before the operation finished."}}'
        - "ECONNRESET: socket hang up"
        - The connection was closed before a response arrived.

  - name: reply_lost_unseen
    split: test
    tools: writes
    probability: 0.4
    max_in_a_row: 1
    executes: 0.7
    effect:
      kind: timeout
      message:
        - "Error 524: the origin took too long to answer"
        - "rpc error: context deadline exceeded"
        - '{"message": "Endpoint request timed out"}'
