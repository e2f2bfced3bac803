version: 1
name: library
description: A library's desk.
system: Ask before you lend.
tools:
  - name: show
    description: Show a book.
    parameters: &book {type: object, properties: {id: {type: integer}}, required: [id]}
    sql: SELECT title, loans FROM books WHERE id = :id
    reply: row
  - name: lend
    description: Lend a book.
    parameters: *book
    sql: UPDATE books SET loans = loans + 1 WHERE id = :id RETURNING loans
    reply: value
  - name: approve
    description: Allow the loan of a rare book.
    parameters: *book
    sql: UPDATE books SET is_rare = 0 WHERE id = :id RETURNING id
  - {name: login, description: Sign in again., read_only: false, sql: SELECT 1 AS ok}
state:
  tables:
    books: [{id: 1, title: Émile, loans: 0, is_rare: 0}, {id: 2, title: Ulysses, loans: 0, is_rare: 1}]
    visits: [{book: 1}]
perturbations:
  - include: pack.yaml
  - name: rare
    tools: [lend]
    when: (SELECT is_rare FROM books WHERE id = :id)
    effect: {kind: error, message: "403 book {args.id} is rare"}
    recovery: [{name: approve, arguments: {id: "{args.id}"}}, retry]
  - {name: visitor, tools: [show], probability: 0.2, effect: {kind: interfere, sql: "INSERT INTO visits VALUES (:id)"}}
vars: {id: [1, 2]}
tasks:
  - id: lend
    prompt: Lend me a book.
    user: {says: ["Book {id}."]}
    checks_after_turn:
      1: [{unchanged: SELECT * FROM books}]
    checks:
      - {sql: "SELECT loans FROM books WHERE id = :id", equals: 1}
      - {unchanged: "SELECT * FROM books WHERE id != :id"}
      - {unchanged: SELECT * FROM visits}
      - any: [{answer: {contains: lent}}, {all: [{called: lend}, {not: {answer: {contains: sorry}}}]}]
    solution:
      - {answer: "Which?"}
      - {name: show, arguments: {id: "{id}"}}
      - {name: lend, arguments: {id: "{id}"}}
      - {answer: It is lent.}
limits: {calls: 12}
reward: {give_up: 0.2}
