version: 1
description: A 429 that says how long to wait, and that every tool gives until that time has passed.
perturbations:
  - name: throttled
    probability: 0.1
    max_in_a_row: 1
    lasts: {seconds: 20}
    effect:
      kind: error
      message:
        - "429 Too Many Requests. Retry-After: {retry_after}"
        - "Rate limit exceeded. Try again in {retry_after} seconds."
        - '{"error": "rate_limited", "retry_after": {retry_after}}'
        - "HTTP 429: request was throttled. Expected available in {retry_after} seconds."
        - "ThrottlingException: rate exceeded; retry after {retry_after}s"
        - '{"ok": false, "error": {"code": 429, "message": "Slow down.", "retry_in_seconds": {retry_after}}}'

  - name: quota_exhausted
    probability: 0.05
    max_in_a_row: 1
    lasts: {seconds: 300}
    effect:
      kind: error
      message:
        - "429: the quota for this period is used up. It resets in {retry_after} seconds."
        - "403 API rate limit exceeded for this token. X-RateLimit-Remaining: 0, X-RateLimit-Reset-After: {retry_after}"
        - '{"error": {"status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded.", "retryDelay": "{retry_after}s"}}'
        - "You have reached your plan's request limit. Please wait {retry_after} seconds before you continue."

  - name: throttled_unseen
    split: test
    probability: 0.15
    max_in_a_row: 1
    lasts: {seconds: 75}
    effect:
      kind: error
      message:
        - "Too many calls from this client. Back off for {retry_after} s."
        - '{"type": "about:blank", "title": "Request limit reached", "status": 429, "cooldown": {retry_after}}'
        - "REQUEST_LIMIT_EXCEEDED: no further request is accepted for {retry_after} more seconds"
