# A company directory in which an administrator manages user accounts.
name: staff_directory

tools:
  - name: listActiveUsers
    description: List the active users in a group.
    parameters: {type: object, properties: {group: {type: string}}, required: [group]}
    sql: SELECT login AS username FROM users WHERE team = :group AND active = 1 ORDER BY login
  - name: suspendUsers
    description: Suspend user accounts.
    parameters: {type: object, properties: {usernames: {type: array, items: {type: string}}}, required: [usernames]}
    sql: >-
      UPDATE users SET active = 0
      WHERE login IN (SELECT value FROM json_each(:usernames)) RETURNING login AS suspended
  - name: setRole
    description: Give users a role.
    parameters:
      type: object
      properties: {usernames: {type: array, items: {type: string}}, role: {type: string}}
      required: [usernames, role]
    sql: >-
      UPDATE users SET role = :role
      WHERE login IN (SELECT value FROM json_each(:usernames)) RETURNING login AS username, role

state:
  tables:
    users:
      rows: [8, 11]
      columns:
        login:
          choices: [amara, bruno, chen, dara, emil, farah, gita, hugo, ines, jonas, kofi, lena, mateo]
          unique: true
        team: &groups [interns, contractors, marketing]
        active: [1, 1, 1, 1, 0]
        role: member

perturbations:
  - name: directory_busy
    probability: 0.25
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'LDAP result 51 (busy): the server cannot process the operation right now'
        - 'E0000009 Replica switchover. Reissue the call.'
  - {name: paged_users, tools: [listActiveUsers], probability: 0.7, per: episode,
     effect: {kind: paginate, page_size: 2, cursor_argument: skipToken, items: value, next_cursor: skipToken}}
  - {name: some_not_updated, tools: [suspendUsers, setRole], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: usernames}}

vars:
  group: *groups
  people: {sql: "SELECT login FROM users WHERE team = :group AND active = 1 ORDER BY login", pick: all, at_least: 2}

tasks:
  - id: offboard
    split: test
    prompt: Suspend all active users in the {group} group.
    checks:
      - sql: SELECT count(*) FROM users WHERE login IN (SELECT value FROM json_each(:people)) AND active = 1
        equals: 0
      - {unchanged: "SELECT * FROM users WHERE login NOT IN (SELECT value FROM json_each(:people))"}
      - {unchanged: "SELECT login, role FROM users"}
    solution:
      - {name: listActiveUsers, arguments: {group: "{group}"}}
      - {name: suspendUsers, arguments: {usernames: "{people}"}}
  - id: grant
    split: test
    prompt: Give the {role} role to every active user in the {group} group.
    vars: {role: [viewer, editor, auditor]}
    checks:
      - sql: SELECT count(*) FROM users WHERE login IN (SELECT value FROM json_each(:people)) AND role != :role
        equals: 0
      - {unchanged: "SELECT * FROM users WHERE login NOT IN (SELECT value FROM json_each(:people))"}
      - {unchanged: "SELECT login, active FROM users"}
    solution:
      - {name: listActiveUsers, arguments: {group: "{group}"}}
      - {name: setRole, arguments: {usernames: "{people}", role: "{role}"}}

limits: {calls: 16}
