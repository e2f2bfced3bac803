# With no `argument`, a tool's batch is the first list that it requires.
version: 1
description: Some items of a batch fail, and the reply says which. The others go through.
perturbations:
  - name: partial_batch
    probability: 0.4
    max_in_a_row: 2
    effect: {kind: partial_failure, fraction: 0.4}
