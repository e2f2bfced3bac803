version: 1
description: A write answers as if it had succeeded, and changes nothing. Only reading it back shows that.
perturbations:
  - name: write_dropped
    tools: writes
    probability: 0.25
    max_in_a_row: 1
    effect: {kind: silent_failure}

  - name: write_dropped_unseen
    split: test
    tools: writes
    probability: 0.3
    max_in_a_row: 1
    effect:
      kind: silent_failure
      reply: ['{"ok": true}', '{"status": "accepted"}', 202 Accepted, Your request has been queued.]
