# Written by `simrl generate`. It is an ordinary scenario, and yours to edit.
version: 1
name: theme_0_0001
description: Two farms and their trees.

tools:
  - name: erase_tree
    description: Take a tree off the records.
    parameters: {type: object, properties: {tree_id: {type: string}}, required: [tree_id]}
    sql: ["DELETE FROM trees WHERE id = :tree_id", "SELECT changes() AS affected"]
  - name: increase_crop
    description: "Count a tree's crop up."
    parameters: {type: object, properties: {tree_id: {type: string}, by: {type: integer}}, required: [tree_id, by]}
    sql: ["UPDATE trees SET crop = crop + :by WHERE id = :tree_id", "SELECT changes() AS affected"]
  - name: lookup_tree
    description: Resolve a name to its tree.
    parameters: {type: object, properties: {name: {type: string}}, required: [name]}
    sql: 'SELECT id AS "tree_id", name, kind, crop, planted FROM trees WHERE name = :name COLLATE NOCASE'
  - name: read_tree
    description: Retrieve a single tree.
    parameters: {type: object, properties: {tree_id: {type: string}}, required: [tree_id]}
    sql: 'SELECT id AS "tree_id", name, kind, crop, planted FROM trees WHERE id = :tree_id'
  - name: refresh_token
    description: Replace credentials that are no longer accepted.
    parameters: {type: object, properties: {}}
    sql: "SELECT 'renewed' AS status"

state:
  tables:
    trees:
      rows: [4, 4]
      columns:
        id:
          choices: [f3c2e6, a0f91d, af479c, cf9b78, f29f5a, c2ce76, f78037, c9a65d, d59e90, a13712, fb5985, b7c4b4]
          unique: true
        name: {choices: [Dreso 73, Helara 16, Lamara 23, Wudova 64], unique: true}
        kind: [apple, pear]
        crop: [502, 538, 776, 999]
        planted: [2020-03-27, 2020-08-24, 2022-08-14, 2029-12-31]

perturbations:
  - name: throttled
    probability: 0.16
    max_in_a_row: 1
    lasts: {seconds: 30}
    effect:
      kind: error
      message:
        - '<fault code="COOLDOWN">This client is on a cooldown of {retry_after} seconds.</fault>'
        - '<fault code="PAUSED">Intake is paused. Come back when {retry_after} seconds have passed.</fault>'
  - name: dead_end
    probability: 0.18
    per: episode
    lasts: episode
    effect:
      kind: error
      message:
        - "ApiException(status=403): The licence for this workspace was withdrawn."
        - "ApiException(status=451): Access is barred in your region, and will stay so."
  - name: lost_reply
    tools: writes
    probability: 0.27
    max_in_a_row: 1
    executes: 0.6
    effect: {kind: timeout, message: ["ApiException(status=524): The origin took too long, and may still have acted."]}
  - name: expired_token
    probability: 0.2
    max_in_a_row: 1
    lasts: {until: refresh_token}
    effect: {kind: error, message: ["!! These credentials are too old to be accepted. (stale_credentials/401)"]}

tasks:
  - id: increase_crop_by_name
    prompt: 'Put {amount} more on the crop of the tree known as "{name}".'
    vars:
      amount: {range: [2, 9]}
      id: {sql: SELECT id FROM trees, at_least: 2}
      name: {sql: "SELECT name FROM trees WHERE id = :id"}
      total: {sql: "SELECT crop + :amount FROM trees WHERE id = :id"}
    checks:
      - {sql: "SELECT count(*) FROM trees WHERE id = :id AND crop IS NOT :total", equals: 0}
      - {unchanged: "SELECT * FROM trees WHERE NOT id = :id"}
      - {unchanged: "SELECT id, name, kind, planted FROM trees"}
    solution:
      - {name: lookup_tree, arguments: {name: "{name}"}}
      - {name: increase_crop, arguments: {tree_id: "{id}", by: "{amount}"}}
    split: test
  - id: delete_by_name
    prompt: "Take the tree listed as '{name}' off the records."
    vars: {id: {sql: SELECT id FROM trees, at_least: 2}, name: {sql: "SELECT name FROM trees WHERE id = :id"}}
    checks:
      - {sql: "SELECT count(*) FROM trees WHERE id = :id", equals: 0}
      - {unchanged: "SELECT * FROM trees WHERE NOT id = :id"}
    solution: [{name: lookup_tree, arguments: {name: "{name}"}}, {name: erase_tree, arguments: {tree_id: "{id}"}}]
    split: test

limits: {calls: 20}

reward: {give_up: 0}
