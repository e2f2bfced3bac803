version: 1
description: In some episodes the service speaks another version of its API, in which common fields have other names.
perturbations:
  - name: newer_api
    probability: 0.25
    per: episode
    effect: {kind: edit, rename: {id: uid, name: display_name, status: lifecycle, state: phase, total: total_amount}}

  - name: older_api
    probability: 0.25
    per: episode
    effect: {kind: edit, rename: {id: ID, name: Name, status: Status, state: State, total: Total}}

  - name: other_api_unseen
    split: test
    probability: 0.5
    per: episode
    effect: {kind: edit, rename: {id: identifier, name: label_text, status: statusCode, state: stage, total: sum}}
