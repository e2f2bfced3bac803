extends: scenario.yaml
name: reader
limits: {turns: 3}
tasks:
  - id: lend
    user: {goal: "Borrow book {id}.", facts: {card: "C-{id}"}}
