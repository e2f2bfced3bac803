version: 1
name: pantry
domain: mcp
description: A pantry's stock.
tools:
  - name: stock
    description: List the stock.
    read_only: true
    sql: SELECT item, count FROM stock ORDER BY id
  - name: empty
    description: Throw an item out.
    parameters: {type: object, properties: {id: {type: integer}}, required: [id]}
    sql: [UPDATE stock SET count = 0 WHERE id = :id, SELECT item FROM stock WHERE id = :id]
state:
  schema: CREATE TABLE stock (id INTEGER PRIMARY KEY, item TEXT, count INTEGER CHECK (count >= 0))
  tables:
    stock: [{id: 1, item: café, count: 3}, {id: 2, item: tea, count: 5}]
    shelves: {rows: 2, columns: {id: {range: [10, 59], unique: true}}}
  files: {notes.md: "# Pantry\n"}
  notes: Nothing can be bought.
demonstrations:
  - {name: empty, arguments: {id: 2}, observation: '[{"item": "tea"}]'}
perturbations:
  - include: pack.yaml
  - {name: paged, tools: reads, split: test, effect: {kind: paginate, page_size: 1}}
vars: {id: [1, 2]}
tasks:
  - id: empty
    prompt: Empty {id}
    vars: {item: {sql: "SELECT item FROM stock WHERE id = :id"}}
    checks:
      - {sql: "SELECT count FROM stock WHERE id = :id", equals: 0}
      - {unchanged: "SELECT * FROM stock WHERE id != :id"}
      - {file: notes.md, unchanged: true}
      - {called: empty, with: {id: "{id}"}}
    solution: [{name: empty, arguments: {id: "{id}"}}]
holdout: 0.25
limits: {calls: 3, observation_chars: 1000}
reward: {partial_credit: false, call_cost: 0.1}
