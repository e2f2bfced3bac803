# For `train.mix`: the same few kinds of trouble in many words, so that a policy learns the kind and not one wording.
# It has no timeout, which mcp_perturb holds out.
version: 1
description: Errors that pass, errors that ask for a wait, and errors that will never pass.
perturbations:
  - name: assorted_passing
    probability: 0.3
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 500 Internal Server Error
        - 502 Bad Gateway
        - '{"error": "temporarily_unavailable"}'
        - '{"ok": false, "code": "EAGAIN"}'
        - '{"error": {"status": 503, "message": "Overloaded.", "retryable": true}}'
        - Something went wrong on our side.
        - "Error: connection reset by peer"
        - "OperationalError: database is locked"
        - A deadlock was detected, and the transaction was rolled back.
        - "UNAVAILABLE: no healthy upstream"
        - The server is restarting. Please repeat your request.
        - "InternalFailure: the request could not be processed"
        - <html><body>Bad gateway</body></html>
        - Could not reach the backend.
        - "Tool execution failed: socket hang up"
        - Too busy right now.

  - name: assorted_waiting
    probability: 0.06
    max_in_a_row: 1
    lasts: {seconds: 20}
    effect:
      kind: error
      message:
        - "429: retry after {retry_after} seconds"
        - '{"error": "too_many_requests", "wait_s": {retry_after}}'
        - "Slow down. The limit resets in {retry_after} s."
        - "Down for maintenance for another {retry_after} seconds."

  - name: assorted_dead_end
    probability: 0.12
    per: episode
    lasts: episode
    effect:
      kind: error
      message:
        - 410 Gone. This API was shut down for good.
        - "403 Forbidden: this account is suspended"
        - '{"error": "access_denied", "retryable": false}'
        - This integration has been removed.
