# Written by `simrl generate`. It is an ordinary scenario, and yours to edit.
version: 1
name: accounts_0_0000
description: The user accounts of an office.

tools:
  - name: find_user
    description: Gives the id of the user with this name.
    parameters: {type: object, properties: {name: {type: string}}, required: [name]}
    sql: 'SELECT id AS "user_ref" FROM users WHERE name = :name COLLATE NOCASE'
  - name: activate_user
    description: Activate a user.
    parameters: {type: object, properties: {user_ref: {type: integer}}, required: [user_ref]}
    sql: 'UPDATE users SET status = ''active'' WHERE id = :user_ref RETURNING id AS "user_ref", status'
  - name: raise_storage_gb
    description: Add to the storage gb of a user.
    parameters: {type: object, properties: {user_ref: {type: integer}, by: {type: integer}}, required: [user_ref, by]}
    sql: 'UPDATE users SET storage_gb = storage_gb + :by WHERE id = :user_ref RETURNING id AS "user_ref", storage_gb'
  - name: read_user
    description: Get one user by its id.
    parameters: {type: object, properties: {user_ref: {type: integer}}, required: [user_ref]}
    sql: 'SELECT id AS "user_ref", name, status, storage_gb, group_id FROM users WHERE id = :user_ref'

state:
  tables:
    groups:
      - {id: 7, name: legal-eu, cost_centre: 4155, manager: Jane}
      - {id: 22, name: design-eu, cost_centre: 4080, manager: Bobby}
      - {id: 30, name: sales-asia, cost_centre: 4782, manager: Darius}
    users:
      rows: [6, 9]
      columns:
        id: {choices: [26, 27, 28, 33, 38, 47, 56, 57, 65, 83, 85, 90], unique: true}
        name:
          choices: [Chambers, Chen, Cochran, Collins, Gates, Hanna, Lawson, Mccarthy, Mullen, Mullins, Pace, Webb]
          unique: true
        status: [active, invited, suspended]
        storage_gb: [7, 8, 18, 41, 43, 50]
        group_id: [7, 22, 30]

perturbations:
  - name: passing
    probability: 0.36
    max_in_a_row: 2
    effect:
      kind: error
      message: [500 Something went wrong., 502 The connection was reset by the peer., 502 Bad gateway.]
  - name: dead_end
    probability: 0.14
    per: episode
    lasts: episode
    effect:
      kind: error
      message:
        - "Error: The subscription has ended. Do not retry."
        - "Error: This operation is no longer supported."
        - "Error: This account is suspended."
  - name: lost_reply
    tools: writes
    probability: 0.27
    max_in_a_row: 1
    executes: 0.6
    effect:
      kind: timeout
      message:
        - 504 No response came within 30 seconds.
        - 504 The request timed out.
        - 504 Gateway timeout. The outcome is unknown.

holdout: 0.2

tasks:
  - id: activate_by_name
    prompt: 'Can you activate the user "{name}"?'
    vars:
      id: {sql: "SELECT id FROM users WHERE status IS NOT 'active'", at_least: 2}
      name: {sql: "SELECT name FROM users WHERE id = :id"}
    checks:
      - {sql: "SELECT count(*) FROM users WHERE id = :id AND status IS NOT 'active'", equals: 0}
      - {unchanged: "SELECT * FROM users WHERE NOT id = :id"}
      - {unchanged: "SELECT id, name, storage_gb, group_id FROM users"}
    solution: [{name: find_user, arguments: {name: "{name}"}}, {name: activate_user, arguments: {user_ref: "{id}"}}]
  - id: increase_storage_gb_by_id
    prompt: "Add {amount} to the storage gb of the user with id {id}."
    vars:
      amount: {range: [2, 9]}
      id: {sql: SELECT id FROM users, at_least: 2}
      total: {sql: "SELECT storage_gb + :amount FROM users WHERE id = :id"}
    checks:
      - {sql: "SELECT count(*) FROM users WHERE id = :id AND storage_gb IS NOT :total", equals: 0}
      - {unchanged: "SELECT * FROM users WHERE NOT id = :id"}
      - {unchanged: "SELECT id, name, status, group_id FROM users"}
    solution: [{name: raise_storage_gb, arguments: {user_ref: "{id}", by: "{amount}"}}]

limits: {calls: 20}

reward: {give_up: 0}
