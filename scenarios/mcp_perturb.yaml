# An issue tracker under the four perturbations of the Qwen-AgentWorld report.
version: 1
name: mcp_perturb
description: The MCP server of a small team's issue tracker. It answers in JSON.

tools:
  - name: list_issues
    description: List the open issues that carry a label, lowest id first.
    parameters:
      type: object
      properties:
        label: {type: string}
      required: [label]
    sql: SELECT id FROM issues WHERE label = :label AND state = 'open' ORDER BY id

  - name: close_issues
    description: Close issues. Answers with the ones that were closed.
    parameters:
      type: object
      properties:
        ids: &ids {type: array, items: {type: integer}}
      required: [ids]
    sql: >-
      UPDATE issues SET state = 'closed'
      WHERE state = 'open' AND id IN (SELECT value FROM json_each(:ids)) RETURNING id

  - name: assign_issues
    description: Assign issues to a member of the team. Answers with the ones that were assigned.
    parameters:
      type: object
      properties:
        ids: *ids
        assignee: {type: string}
      required: [ids, assignee]
    sql: UPDATE issues SET assignee = :assignee WHERE id IN (SELECT value FROM json_each(:ids)) RETURNING id

state:
  schema: >-
    CREATE TABLE issues (id INTEGER PRIMARY KEY, label TEXT NOT NULL, state TEXT NOT NULL, assignee TEXT)
  tables:
    issues:
      rows: [6, 10]
      columns:
        id: {range: [10, 59], unique: true}
        label: &labels [bug, docs, perf, test]
        state: [open, open, open, open, closed]
        assignee: null

demonstrations:
  - {name: list_issues, arguments: {label: ui}, observation: '[{"id": 3}, {"id": 7}]'}
  - {name: close_issues, arguments: {ids: [3]}, observation: '[{"id": 3}]'}
  - {name: assign_issues, arguments: {ids: [7], assignee: design}, observation: '[{"id": 7}]'}

perturbations:
  - name: intermittent_error
    instruction: Refuse with HTTP 503 and a hint to try again.
    probability: 0.2
    max_in_a_row: 2
    effect: {kind: error, message: 503 Service Unavailable. Try again.}

  - name: pagination
    instruction: >-
      Answer with a page of two issues, as {"items": [...], "next_cursor": ...}.
      The cursor is null on the last page.
    tools: [list_issues]
    probability: 0.6
    per: episode
    effect: {kind: paginate, page_size: 2}

  - name: incomplete_results
    instruction: >-
      Leave out the second half of the issues, and answer as {"items": [...], "incomplete": true}.
    tools: [list_issues]
    probability: 0.2
    max_in_a_row: 1
    effect: {kind: incomplete}

  - name: partial_batch_failure
    instruction: >-
      Some of the ids fail. Answer as {"result": [...], "failed": [...]}.
    tools: [close_issues, assign_issues]
    probability: 0.4
    max_in_a_row: 2
    effect: {kind: partial_failure, argument: ids, fraction: 0.5}

  # Never trained on: it shows whether what was learned carries over to a new fault.
  - name: timeout
    instruction: Say that the request timed out, and not whether it was carried out.
    probability: 0.3
    max_in_a_row: 2
    split: test
    effect: {kind: timeout}

vars:
  label: *labels
  ids:
    sql: SELECT id FROM issues WHERE label = :label AND state = 'open' ORDER BY id
    pick: all
    at_least: 2

holdout: 0.2

tasks:
  - id: close
    prompt: Close every open issue labelled {label}.
    checks:
      - {sql: "SELECT count(*) FROM issues WHERE label = :label AND state = 'open'", equals: 0}
      - &others {unchanged: "SELECT * FROM issues WHERE id NOT IN (SELECT value FROM json_each(:ids))"}
      - {unchanged: "SELECT id, assignee FROM issues"}
    solution:
      - &list {name: list_issues, arguments: {label: "{label}"}}
      - {name: close_issues, arguments: {ids: "{ids}"}}

  - id: assign
    prompt: Assign every open issue labelled {label} to {team}.
    vars:
      team: [backend, frontend, infra, support]
    checks:
      - {sql: "SELECT id FROM issues WHERE assignee = :team ORDER BY id", equals: "{ids}"}
      - *others
      - {unchanged: "SELECT id, state FROM issues"}
    solution:
      - *list
      - {name: assign_issues, arguments: {ids: "{ids}", assignee: "{team}"}}

  - id: newest
    prompt: Which open issue labelled {label} has the highest id? Answer with the id alone.
    vars:
      newest: {sql: "SELECT max(id) FROM issues WHERE label = :label AND state = 'open'"}
    checks:
      - answer: {equals: "{newest}"}
      - {unchanged: "SELECT * FROM issues"}
    solution:
      - *list
      - {answer: "{newest}"}

limits: {calls: 16}
reward: {call_cost: 0.03}
teacher: mcp_perturb/teacher.py:careless

real:
  command: [python, mcp_perturb/server.py, "{database}"]
  reuse: true       # All of its state is in the database.
  timeout_s: 60
