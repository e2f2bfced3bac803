# A hotel's housekeeping board of rooms to clean and who cleans them.
name: hotel_housekeeping

tools:
  - name: rooms_to_clean
    description: Show the dirty rooms in a wing of the hotel.
    parameters: {type: object, properties: {wing: {type: string}}, required: [wing]}
    sql: SELECT id AS room FROM rooms WHERE wing = :wing AND status = 'dirty' ORDER BY id
  - name: mark_clean
    description: Record rooms as clean.
    parameters: {type: object, properties: {rooms: {type: array, items: {type: integer}}}, required: [rooms]}
    sql: >-
      UPDATE rooms SET status = 'clean'
      WHERE id IN (SELECT value FROM json_each(:rooms)) RETURNING id AS room, status
  - name: send_attendant
    description: Send an attendant to rooms.
    parameters:
      type: object
      properties: {attendant: {type: string}, rooms: {type: array, items: {type: integer}}}
      required: [attendant, rooms]
    sql: >-
      UPDATE rooms SET attendant = :attendant
      WHERE id IN (SELECT value FROM json_each(:rooms)) RETURNING id AS room, attendant

state:
  tables:
    rooms:
      rows: [8, 11]
      columns:
        id: {range: [101, 160], unique: true}
        wing: &wings [east, west, garden]
        status: [dirty, dirty, dirty, dirty, clean]
        attendant: nobody

perturbations:
  - name: pms_link
    probability: 0.3
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - '<fault><code>PMS-17</code><text>Interface busy, resend message</text></fault>'
        - 'The front desk system did not respond. No changes were made.'
  - {name: board_not_loaded, tools: [rooms_to_clean], probability: 0.3, max_in_a_row: 1, effect: {kind: incomplete}}
  - {name: some_not_recorded, tools: [mark_clean, send_attendant], probability: 0.5, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: rooms}}

vars:
  wing: *wings
  dirty: {sql: "SELECT id FROM rooms WHERE wing = :wing AND status = 'dirty' ORDER BY id", pick: all, at_least: 2}

tasks:
  - id: wing_done
    split: test
    prompt: The {wing} wing is finished. Mark all of its dirty rooms as clean.
    checks:
      - sql: SELECT count(*) FROM rooms WHERE id IN (SELECT value FROM json_each(:dirty)) AND status != 'clean'
        equals: 0
      - {unchanged: "SELECT * FROM rooms WHERE id NOT IN (SELECT value FROM json_each(:dirty))"}
      - {unchanged: "SELECT id, attendant FROM rooms"}
    solution: [{name: rooms_to_clean, arguments: {wing: "{wing}"}}, {name: mark_clean, arguments: {rooms: "{dirty}"}}]
  - id: dispatch
    split: test
    prompt: Send {who} to all the dirty rooms in the {wing} wing.
    vars: {who: [Rosa, Tomas, Mei, Idris]}
    checks:
      - sql: SELECT count(*) FROM rooms WHERE id IN (SELECT value FROM json_each(:dirty)) AND attendant != :who
        equals: 0
      - {unchanged: "SELECT * FROM rooms WHERE id NOT IN (SELECT value FROM json_each(:dirty))"}
      - {unchanged: "SELECT id, status FROM rooms"}
    solution:
      - {name: rooms_to_clean, arguments: {wing: "{wing}"}}
      - {name: send_attendant, arguments: {attendant: "{who}", rooms: "{dirty}"}}

limits: {calls: 16}
