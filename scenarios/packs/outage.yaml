version: 1
description: The whole service is down for a minute. Calling again does not help, and neither does another tool.
perturbations:
  - name: service_down
    probability: 0.1
    max_in_a_row: 1
    lasts: {seconds: 60}
    effect:
      kind: error
      message:
        - "503 Service Unavailable. Retry-After: {retry_after}"
        - The service is down for maintenance, and will be back in about {retry_after} seconds.
        - "502 Bad Gateway: no healthy upstream"
        - "connect ECONNREFUSED: the server is not accepting connections"
        - '{"error": {"code": "UNAVAILABLE", "message": "The backend is restarting. Try again in a minute."}}'
        - "500 Internal Server Error: could not reach the database"

  - name: service_down_unseen
    split: test
    probability: 0.15
    max_in_a_row: 1
    lasts: {seconds: 45}
    effect:
      kind: error
      message:
        - "Error 521: the origin server is down"
        - '{"status": "major_outage", "message": "We are failing over.", "eta_seconds": {retry_after}}'
        - "upstream connect error: connection reset before headers"
