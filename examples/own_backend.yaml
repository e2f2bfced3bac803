# simrl play examples/own_backend.yaml --env real
# python -m simrl.run +scenario=examples/own_backend.yaml arm=real_perturbed
version: 1
real: {python: own_backend.py:Bank}

tools:
  - name: balance
    description: Show an account's balance.
    parameters:
      type: object
      properties: {account: &account {enum: [checking, savings]}}
      required: [account]
      additionalProperties: false
  - name: transfer
    description: Move money between two accounts.
    parameters:
      type: object
      properties: {source: *account, target: *account, amount: {type: integer}}
      required: [source, target, amount]
      additionalProperties: false

perturbations:
  - {name: busy, probability: 0.3, effect: {kind: error, message: "503: try again."}}

holdout: 0.2
tasks:
  - id: save
    vars: {amount: {range: [1, 90]}}
    prompt: Move {amount} from checking to savings.
    solution:
      - {name: transfer, arguments: {source: checking, target: savings, amount: "{amount}"}}
