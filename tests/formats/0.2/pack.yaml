version: 1
description: Faults that last, and replies that mislead.
perturbations:
  - name: throttled
    tools: reads
    probability: 0.3
    max_in_a_row: 1
    lasts: {seconds: 30}
    effect: {kind: error, message: ["429 wait {retry_after}", "Retry in {retry_after}"]}
  - {name: expired, probability: 0.1, lasts: {until: renewals}, effect: {kind: error, message: "401"}}
  - {name: burst, tools: [show], probability: 0.1, lasts: {calls: 2}, effect: {kind: error, message: "503"}}
  - {name: gone, tools: [lend], probability: 0.1, per: episode, lasts: episode, effect: {kind: error, message: "410"}}
  - {name: drift, tools: reads, probability: 0.2, effect: {kind: edit, rename: {title: name}, drop: [loans], append: Bye.}}
  - {name: proxy, tools: reads, probability: 0.2, split: test, effect: {kind: malformed, body: "<h1>502</h1>"}}
  - {name: ghost, tools: [lend], probability: 0.2, split: test, effect: {kind: silent_failure}}
  - {name: replica, tools: reads, probability: 0.2, per: episode, split: test, effect: {kind: lag, seconds: 5}}
