# Each fault that needs a recovery fires in about 4% of the episodes.
extends: payments
perturbations:
  - {name: rate_limited, probability: 0.02}
  - {name: expired, probability: 0.02}
  - {name: lost_reply, probability: 0.04}
  - {name: gone, probability: 0.04}
  - include: harmless.yaml
