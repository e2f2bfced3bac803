# Each fault that needs a recovery fires in about 4% of the episodes. A third of the apps are locked.
extends: deploys
perturbations:
  - {name: stale_lock, probability: 0.12, per: episode}
  - {name: ghost, remove: true}
  - {name: busy, probability: 0.04}
  - include: harmless.yaml
