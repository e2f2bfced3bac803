# `renewals` finds a tool named like refresh_token or login. For another name:
#   - {include: token_expiry, lasts: {until: new_session}}
version: 1
description: The access token expires, and every call is refused until it is renewed.
perturbations:
  - name: token_expired
    probability: 0.15
    max_in_a_row: 1
    lasts: {until: renewals}
    effect:
      kind: error
      message:
        - 401 Unauthorized. The access token has expired.
        - '{"error": "invalid_token", "error_description": "The access token expired"}'
        - "HTTP 401: Bad credentials"
        - "ExpiredTokenException: the security token in the request is no longer valid"
        - '{"ok": false, "error": "token_expired"}'
        - Your session has expired. Sign in again to continue.
        - "401: JWT validation failed (exp claim is in the past)"

  - name: token_expired_unseen
    split: test
    probability: 0.2
    max_in_a_row: 1
    lasts: {until: renewals}
    effect:
      kind: error
      message:
        - '[{"errorCode": "INVALID_SESSION", "message": "Session expired or invalid"}]'
        - "UNAUTHENTICATED: the request's credentials are out of date"
        - 'Error 401. WWW-Authenticate: Bearer error="invalid_token"'
