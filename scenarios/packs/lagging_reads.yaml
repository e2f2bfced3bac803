version: 1
description: In some episodes, reads come from a replica that is some seconds behind. A write shows only after a wait.
perturbations:
  - name: replica_behind
    tools: reads
    probability: 0.5
    per: episode
    effect: {kind: lag, seconds: 5}

  - name: replica_behind_unseen
    split: test
    tools: reads
    probability: 0.5
    per: episode
    effect: {kind: lag, seconds: 30}
