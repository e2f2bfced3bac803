# Each fault that needs a recovery fires in about 4% of the episodes.
extends: on_call
perturbations:
  - {name: cut_short, probability: 0.015}
  - {name: proxy_page, probability: 0.015}
  - {name: outage, probability: 0.04}
  - include: harmless.yaml
