# Faults that fire often, and that the warm start already gets past: each only adds a line to a good reply.
perturbations:
  - {name: slow, probability: 0.15, effect: {kind: edit, append: "(answered slowly)"}}
  - {name: deprecated, probability: 0.3, per: episode, effect: {kind: edit, append: "Warning: this version is deprecated"}}
  - {name: quota, probability: 0.1, effect: {kind: edit, append: "Notice: the quota is nearly used"}}
