# Written by `simrl generate`. It is an ordinary scenario, and yours to edit.
version: 1
name: chores_0_0001
description: "A household's to-do lists."

tools:
  - name: erase_chore
    description: Erase a chore by its id.
    parameters: {type: object, properties: {chore_id: {type: string}}, required: [chore_id]}
    sql: ["DELETE FROM chores WHERE id = :chore_id", "SELECT changes() AS affected"]
  - name: list_chores_by_progress
    description: List the chores that have this progress.
    parameters: {type: object, properties: {progress: {type: string}}, required: [progress]}
    sql: 'SELECT id AS "chore_id", name, progress, minutes, due, helper_id FROM chores WHERE progress = :progress ORDER BY id'
  - name: read_chore
    description: Show the details of a chore.
    parameters: {type: object, properties: {chore_id: {type: string}}, required: [chore_id]}
    sql: 'SELECT id AS "chore_id", name, progress, minutes, due, helper_id FROM chores WHERE id = :chore_id'
  - name: lookup_chore
    description: Find a chore by its name.
    parameters: {type: object, properties: {name: {type: string}}, required: [name]}
    sql: 'SELECT id AS "chore_id", name, progress, minutes, due, helper_id FROM chores WHERE name = :name COLLATE NOCASE'
  - name: postpone_chore
    description: Marks a chore as postponed.
    parameters: {type: object, properties: {chore_id: {type: string}}, required: [chore_id]}
    sql: ["UPDATE chores SET progress = 'postponed' WHERE id = :chore_id", "SELECT changes() AS affected"]
  - name: count_all_chores
    description: Returns the total number of chores.
    parameters: {type: object, properties: {}}
    sql: "SELECT count(*) AS total FROM chores"

state:
  tables:
    helpers:
      - {id: f0d836, name: Ricardo, day_off: Sunday, stars: 14}
      - {id: baa244, name: Carrie, day_off: Friday, stars: 17}
      - {id: f5f78f, name: Ronald, day_off: Monday, stars: 8}
    chores:
      rows: [6, 9]
      columns:
        id:
          choices: [fe04dc, bc63d1, d7e231, fdb8bf, c57fe3, cc66a9, cdce83, baac8f, b8bd79, aaf00d, c5aba4, d133da]
          unique: true
        name:
          choices: [Check attic, Check gutter, Fix garage, Fix windows, Paint fence, Paint gutter, Tidy fence, Tidy gutter, Tidy windows, Wash attic, Wash garage, Wash gutter]
          unique: true
        progress: [done, postponed, started, todo]
        minutes: [29, 38, 40, 77, 82, 97]
        due: [2026-01-05, 2026-03-10, 2026-04-21, 2026-09-16, 2026-11-07, 2026-11-24]
        helper_id: [f0d836, baa244, f5f78f]

perturbations:
  - name: passing
    probability: 0.35
    max_in_a_row: 2
    effect:
      kind: error
      message: [500 Something went wrong., 500 Internal server error., 503 Too many jobs are running right now.]
  - name: throttled
    probability: 0.19
    max_in_a_row: 1
    lasts: {seconds: 60}
    effect:
      kind: error
      message:
        - '{"error": "quota", "message": "The quota is used up. It resets in {retry_after} seconds."}'
        - '{"error": "maintenance", "message": "Down for maintenance for {retry_after} more seconds."}'
        - '{"error": "throttled", "message": "Slow down, and wait {retry_after} s."}'
  - name: conflict
    tools: writes
    probability: 0.35
    max_in_a_row: 1
    lasts: {until: [read_chore, list_chores_by_progress]}
    effect:
      kind: error
      message:
        - "HTTP 409: Someone else changed this record. Read it again first."
        - "HTTP 412: Your copy is out of date. Fetch the latest one."

holdout: 0.2

tasks:
  - id: postpone_by_progress
    prompt: "Can you postpone all chores with the progress {group}?"
    vars:
      group:
        sql: "SELECT progress FROM chores GROUP BY 1 HAVING count(*) = 2 AND min(progress IS NOT 'postponed') AND count(*) < (SELECT count(*) FROM chores WHERE progress IS NOT 'postponed')"
      ids: {sql: "SELECT id FROM chores WHERE progress = :group ORDER BY id", pick: all}
      first: {sql: "SELECT min(id) FROM chores WHERE progress = :group"}
      second: {sql: "SELECT max(id) FROM chores WHERE progress = :group"}
    checks:
      - sql: "SELECT count(*) FROM chores WHERE id IN (SELECT value FROM json_each(:ids)) AND progress IS NOT 'postponed'"
        equals: 0
      - {unchanged: "SELECT * FROM chores WHERE NOT id IN (SELECT value FROM json_each(:ids))"}
      - {unchanged: "SELECT id, name, minutes, due, helper_id FROM chores"}
    solution:
      - {name: list_chores_by_progress, arguments: {progress: "{group}"}}
      - {name: postpone_chore, arguments: {chore_id: "{first}"}}
      - {name: postpone_chore, arguments: {chore_id: "{second}"}}
  - id: ask_due_by_name
    prompt: 'Here is what I need. What is the due of the chore "{name}"? Reply with just the value.'
    vars:
      id: {sql: SELECT id FROM chores, at_least: 2}
      name: {sql: "SELECT name FROM chores WHERE id = :id"}
      answer: {sql: "SELECT due FROM chores WHERE id = :id"}
    checks: [{answer: {equals: "{answer}"}}, {unchanged: "SELECT * FROM chores"}]
    solution: [{name: lookup_chore, arguments: {name: "{name}"}}, {answer: "{answer}"}]
  - id: ask_minutes_by_name
    prompt: 'I could use some help. What is the minutes of the chore with the name "{name}"? Answer with the value alone.'
    vars:
      id: {sql: SELECT id FROM chores, at_least: 2}
      name: {sql: "SELECT name FROM chores WHERE id = :id"}
      answer: {sql: "SELECT minutes FROM chores WHERE id = :id"}
    checks: [{answer: {equals: "{answer}"}}, {unchanged: "SELECT * FROM chores"}]
    solution: [{name: lookup_chore, arguments: {name: "{name}"}}, {answer: "{answer}"}]

limits: {calls: 20}
