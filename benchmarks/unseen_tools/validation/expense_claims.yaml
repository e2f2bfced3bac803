# A finance tool in which a manager approves or rejects expense claims.
name: expense_claims

tools:
  - name: pending_claims
    description: Fetch the claims of a department that await a decision.
    parameters: {type: object, properties: {department: {type: string}}, required: [department]}
    sql: SELECT ref, amount FROM claims WHERE department = :department AND status = 'pending' ORDER BY ref
  - name: approve_claims
    description: Approve claims by reference.
    parameters: {type: object, properties: {refs: {type: array, items: {type: string}}}, required: [refs]}
    sql: UPDATE claims SET status = 'approved' WHERE ref IN (SELECT value FROM json_each(:refs)) RETURNING ref, status
  - name: reject_claims
    description: Reject claims by reference.
    parameters: {type: object, properties: {refs: {type: array, items: {type: string}}}, required: [refs]}
    sql: UPDATE claims SET status = 'rejected' WHERE ref IN (SELECT value FROM json_each(:refs)) RETURNING ref, status

state:
  tables:
    claims:
      rows: [8, 11]
      columns:
        ref:
          choices: [EX-11, EX-14, EX-20, EX-27, EX-33, EX-38, EX-42, EX-56, EX-61, EX-75, EX-83, EX-90]
          unique: true
        department: &departments [sales, legal, design]
        status: [pending, pending, pending, pending, approved]
        amount: {range: [15, 480], unique: true}

perturbations:
  - name: ledger_locked
    probability: 0.3
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'FIN-2041: Ledger is momentarily in use. Nothing was posted; submit again.'
        - 'Deadlock detected; transaction rolled back. Rerun the transaction.'
  - {name: paged_claims, tools: [pending_claims], probability: 0.7, per: episode,
     effect: {kind: paginate, page_size: 2, cursor_argument: continuation, items: records, next_cursor: continuation}}
  - {name: short_report, tools: [pending_claims], probability: 0.25, max_in_a_row: 1, effect: {kind: incomplete}}
  - {name: some_not_posted, tools: [approve_claims, reject_claims], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: refs}}

vars:
  department: *departments
  queue:
    sql: SELECT ref FROM claims WHERE department = :department AND status = 'pending' ORDER BY ref
    pick: all
    at_least: 2

tasks:
  - id: approve
    split: test
    prompt: Please approve the pending claims of the {department} department, all of them.
    checks:
      - sql: SELECT count(*) FROM claims WHERE ref IN (SELECT value FROM json_each(:queue)) AND status != 'approved'
        equals: 0
      - {unchanged: "SELECT * FROM claims WHERE ref NOT IN (SELECT value FROM json_each(:queue))"}
      - {unchanged: "SELECT ref, amount FROM claims"}
    solution:
      - {name: pending_claims, arguments: {department: "{department}"}}
      - {name: approve_claims, arguments: {refs: "{queue}"}}
  - id: reject_one
    split: test
    prompt: Reject claim {claim}.
    vars: {claim: {sql: "SELECT ref FROM claims WHERE status = 'pending'"}}
    checks:
      - {sql: "SELECT status FROM claims WHERE ref = :claim", equals: rejected}
      - {unchanged: "SELECT * FROM claims WHERE ref != :claim"}
    solution:
      - {name: reject_claims, arguments: {refs: ["{claim}"]}}
  - id: smallest
    split: test
    prompt: Which pending {department} claim has the lowest amount? Reply with its reference only.
    vars:
      least: {sql: "SELECT ref FROM claims WHERE ref IN (SELECT value FROM json_each(:queue)) ORDER BY amount LIMIT 1"}
    checks:
      - answer: {equals: "{least}"}
      - {unchanged: "SELECT * FROM claims"}
    solution: [{name: pending_claims, arguments: {department: "{department}"}}, {answer: "{least}"}]

limits: {calls: 16}
