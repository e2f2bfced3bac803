# A test scenario with unseen tools: the lending desk of a public library.
version: 1
name: library_loans
description: The circulation system of a town library. Its replies are JSON.
system: You help the staff at a library's lending desk. Carry out what they ask with the circulation tools.

tools:
  - name: borrowed_by
    description: Show the loans that a reader still has out, from the oldest to the most recent.
    parameters:
      type: object
      properties:
        reader: {type: string, description: The reader's surname.}
      required: [reader]
    reply: value
    sql: >-
      SELECT json_object('loans', json_group_array(json_object('loan_no', loan_no)))
      FROM (SELECT loan_no FROM loans WHERE reader = :reader AND returned = 0 ORDER BY loan_no)

  - name: check_in
    description: Record loans as returned. The reply names the loans that were checked in.
    parameters:
      type: object
      properties:
        loan_nos: &loan_nos {type: array, items: {type: integer}}
      required: [loan_nos]
    sql: >-
      UPDATE loans SET returned = 1
      WHERE returned = 0 AND loan_no IN (SELECT value FROM json_each(:loan_nos)) RETURNING loan_no AS checked_in

  - name: renew
    description: Make loans due in a later month. The reply names the loans that were renewed.
    parameters:
      type: object
      properties:
        loan_nos: *loan_nos
        until: {type: string, description: The name of the month.}
      required: [loan_nos, until]
    sql: >-
      UPDATE loans SET due = :until
      WHERE returned = 0 AND loan_no IN (SELECT value FROM json_each(:loan_nos)) RETURNING loan_no AS renewed

state:
  schema: >-
    CREATE TABLE loans (
      loan_no INTEGER PRIMARY KEY, reader TEXT NOT NULL, returned INTEGER NOT NULL, due TEXT NOT NULL COLLATE NOCASE)
  tables:
    loans:
      rows: [6, 10]
      columns:
        loan_no: {range: [120, 189], unique: true}
        reader: &readers [Garcia, Novak, Patel, Young]
        returned: [0, 0, 0, 0, 1]
        due: [January, February]

perturbations:
  - name: desk_offline
    probability: 0.2
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - The circulation database did not pick up, so nothing was done. Please resend.
        - "CIRC-17: records are briefly held by another desk. Submit this once more."

  - name: loans_in_pages
    tools: [borrowed_by]
    probability: 0.6
    per: episode
    effect: {kind: paginate, page_size: 2, items: loans, cursor_argument: page_token, next_cursor: next_page_token}

  - name: loans_cut_short
    tools: [borrowed_by]
    probability: 0.2
    max_in_a_row: 1
    effect: {kind: incomplete}

  - name: some_loans_skipped
    tools: [check_in, renew]
    probability: 0.4
    max_in_a_row: 2
    effect: {kind: partial_failure, argument: loan_nos, fraction: 0.5}

vars:
  reader: *readers
  out:
    sql: SELECT loan_no FROM loans WHERE reader = :reader AND returned = 0 ORDER BY loan_no
    pick: all
    at_least: 2

holdout: 0.2

tasks:
  - id: bring_back
    prompt: Reader {reader} has brought everything back. Please check in all of their loans.
    checks:
      - {sql: "SELECT count(*) FROM loans WHERE reader = :reader AND returned = 0", equals: 0}
      - &rest {unchanged: "SELECT * FROM loans WHERE loan_no NOT IN (SELECT value FROM json_each(:out))"}
      - {unchanged: "SELECT loan_no, due FROM loans"}
    solution:
      - &look {name: borrowed_by, arguments: {reader: "{reader}"}}
      - {name: check_in, arguments: {loan_nos: "{out}"}}

  - id: keep_longer
    prompt: Reader {reader} needs more time. Renew all that they have out until {month}.
    vars:
      month: [March, April, May, June]
    checks:
      - {sql: "SELECT loan_no FROM loans WHERE due = :month ORDER BY loan_no", equals: "{out}"}
      - *rest
      - {unchanged: "SELECT loan_no, returned FROM loans"}
    solution:
      - *look
      - {name: renew, arguments: {loan_nos: "{out}", until: "{month}"}}

  - id: most_recent
    prompt: Of the loans that reader {reader} still has out, which is the most recent? Give just its number.
    vars:
      latest: {sql: "SELECT max(loan_no) FROM loans WHERE reader = :reader AND returned = 0"}
    checks:
      - answer: {equals: "{latest}"}
      - {unchanged: "SELECT * FROM loans"}
    solution:
      - *look
      - {answer: "{latest}"}

limits: {calls: 16}
reward: {call_cost: 0.03}
