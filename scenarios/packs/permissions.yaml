# Both refusals pass, so that every task can still be done. A refusal that never lifts needs a task
# whose checks reward giving up; for one, include this pack with `max_in_a_row: null`.
version: 1
description: Credentials expire, and in some episodes each write waits for an approval.
perturbations:
  - name: expired_token
    instruction: Refuse with HTTP 401. Say that the token had expired, and has now been renewed.
    probability: 0.1
    max_in_a_row: 1
    effect: {kind: error, message: "401 Unauthorized. The access token had expired and has been renewed; repeat the call."}

  - name: approval_pending
    instruction: Refuse with HTTP 403. Say that the change needs an approval, which has been asked for.
    tools: writes
    probability: 0.3
    per: episode
    max_in_a_row: 2
    effect: {kind: error, message: "403 Forbidden. This change needs an approval, which has been requested; try again."}
