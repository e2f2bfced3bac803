# Written by `simrl generate`. It is an ordinary scenario, and yours to edit.
version: 1
name: domain_0_0000
description: A canoe hire.

tools:
  - name: hire_canoe
    description: "Hire one canoe, by id."
    parameters: {type: object, properties: {canoe_ref: {type: integer}}, required: [canoe_ref]}
    sql: 'UPDATE canoes SET state = ''hired'' WHERE id = :canoe_ref RETURNING id AS "canoe_ref", state'
  - name: list_canoes_by_state
    description: List the canoes that have this state.
    parameters: {type: object, properties: {state: {type: string, enum: [hired, leaking, moored]}}, required: [state]}
    sql: 'SELECT id AS "canoe_ref" FROM canoes WHERE state = :state ORDER BY id'
  - name: hire_canoes
    description: Hire canoes by their ids.
    parameters: {type: object, properties: {canoe_refs: {type: array, items: {type: integer}}}, required: [canoe_refs]}
    sql: 'UPDATE canoes SET state = ''hired'' WHERE id IN (SELECT value FROM json_each(:canoe_refs)) RETURNING id AS "canoe_ref", state'

state:
  tables:
    canoes:
      rows: [6, 9]
      columns:
        id: {choices: [8, 21, 27, 45, 47, 50, 75, 78, 80, 87, 91, 96], unique: true}
        name:
          choices: [Clexyn, Dodix, Firna, Gristum, Janio, Krornel, Meda, Pondon, Quernara, Rustara, Skumbova, Tandeth]
          unique: true
        state: [hired, leaking, moored]
        seats: [1, 3, 4, 5, 6]

perturbations:
  - name: passing
    probability: 0.34
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - '{"error": "Internal server error."}'
        - '{"error": "A deadlock was detected, and nothing was changed."}'
        - '{"error": "The record is busy. Repeat the request."}'
  - name: pagination
    tools: [list_canoes_by_state]
    probability: 0.52
    per: episode
    effect: {kind: paginate, page_size: 2, cursor_argument: cursor, next_cursor: next_cursor}
  - {name: incomplete, tools: [list_canoes_by_state], probability: 0.21, max_in_a_row: 1, effect: {kind: incomplete}}
  - {name: broken_json, tools: reads, probability: 0.3, max_in_a_row: 1, effect: {kind: malformed}}

holdout: 0.2

tasks:
  - id: hire_by_state
    prompt: "We have to hire all canoes with the state {group}."
    vars:
      group:
        sql: "SELECT state FROM canoes GROUP BY 1 HAVING count(*) BETWEEN 2 AND 4 AND min(state IS NOT 'hired') AND count(*) < (SELECT count(*) FROM canoes WHERE state IS NOT 'hired')"
      ids: {sql: "SELECT id FROM canoes WHERE state = :group ORDER BY id", pick: all}
    checks:
      - sql: "SELECT count(*) FROM canoes WHERE id IN (SELECT value FROM json_each(:ids)) AND state IS NOT 'hired'"
        equals: 0
      - {unchanged: "SELECT * FROM canoes WHERE NOT id IN (SELECT value FROM json_each(:ids))"}
      - {unchanged: "SELECT id, name, seats FROM canoes"}
    solution:
      - {name: list_canoes_by_state, arguments: {state: "{group}"}}
      - {name: hire_canoes, arguments: {canoe_refs: "{ids}"}}
  - id: hire_by_id
    prompt: "Can you hire the canoe with id {id}?\n\nThanks."
    vars: {id: {sql: "SELECT id FROM canoes WHERE state IS NOT 'hired'", at_least: 2}}
    checks:
      - {sql: "SELECT count(*) FROM canoes WHERE id = :id AND state IS NOT 'hired'", equals: 0}
      - {unchanged: "SELECT * FROM canoes WHERE NOT id = :id"}
      - {unchanged: "SELECT id, name, seats FROM canoes"}
    solution: [{name: hire_canoe, arguments: {canoe_ref: "{id}"}}]

limits: {calls: 20}
