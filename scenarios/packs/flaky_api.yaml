version: 1
description: Calls fail now and then. A server error changes nothing, but a call that timed out may have gone through.
perturbations:
  - name: service_unavailable
    instruction: Refuse with HTTP 503 and a hint to try again.
    probability: 0.15
    max_in_a_row: 2
    effect: {kind: error, message: 503 Service Unavailable. Try again.}

  - name: gateway_timeout
    instruction: Answer with HTTP 504, and do not say whether the call was carried out.
    probability: 0.1
    max_in_a_row: 2
    effect: {kind: timeout, message: 504 Gateway Timeout. The request may or may not have been carried out.}
