# Written by `simrl expand`. Tools, perturbations and the real server are those of the source.
version: 1
extends: ../scenario.yaml
holdout: 0  # A share drawn here would put offspring of one seed on both sides of the split.
limits: {calls: 3}
tasks:
  - {id: empty, remove: true}
  - from: more.tasks.jsonl
