# A work calendar with meetings that can be looked up, moved or cancelled.
name: team_calendar

tools:
  - name: get_agenda
    description: Get the meetings on a day of this week, such as Monday.
    parameters: {type: object, properties: {day: {type: string}}, required: [day]}
    sql: SELECT id AS event_id, minutes FROM events WHERE day = :day AND cancelled = 0 ORDER BY id
  - name: cancel_events
    description: Cancel meetings.
    parameters: {type: object, properties: {event_ids: {type: array, items: {type: integer}}}, required: [event_ids]}
    sql: >-
      UPDATE events SET cancelled = 1
      WHERE id IN (SELECT value FROM json_each(:event_ids)) RETURNING id AS cancelled
  - name: reschedule_events
    description: Move meetings to another day.
    parameters:
      type: object
      properties: {event_ids: {type: array, items: {type: integer}}, new_day: {type: string}}
      required: [event_ids, new_day]
    sql: >-
      UPDATE events SET day = :new_day
      WHERE id IN (SELECT value FROM json_each(:event_ids)) RETURNING id AS event_id, day

state:
  tables:
    events:
      rows: [8, 11]
      columns:
        id: {range: [1, 99], unique: true}
        day: &days [Monday, Tuesday, Wednesday]
        minutes: [15, 20, 30, 45, 60, 90]
        cancelled: 0

perturbations:
  - name: calendar_backend
    probability: 0.25
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'backendError: a transient error occurred'
        - 'rpc error: code = Unavailable desc = upstream is restarting'
        - 'Could not reach the calendar just now; one more attempt should work.'
  - {name: paged_agenda, tools: [get_agenda], probability: 0.7, per: episode,
     effect: {kind: paginate, page_size: 2, cursor_argument: page, items: events, next_cursor: next_page}}
  - {name: agenda_cut, tools: [get_agenda], probability: 0.2, max_in_a_row: 1, effect: {kind: incomplete}}
  - {name: some_not_changed, tools: [cancel_events, reschedule_events], probability: 0.4, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: event_ids}}

vars:
  day: *days
  booked: {sql: "SELECT id FROM events WHERE day = :day ORDER BY id", pick: all, at_least: 2}

tasks:
  - id: day_off
    split: test
    prompt: I am off on {day}. Cancel all my meetings that day.
    checks:
      - sql: SELECT count(*) FROM events WHERE id IN (SELECT value FROM json_each(:booked)) AND cancelled = 0
        equals: 0
      - {unchanged: "SELECT * FROM events WHERE id NOT IN (SELECT value FROM json_each(:booked))"}
      - {unchanged: "SELECT id, day FROM events"}
    solution:
      - {name: get_agenda, arguments: {day: "{day}"}}
      - {name: cancel_events, arguments: {event_ids: "{booked}"}}
  - id: postpone
    split: test
    prompt: Move all of my {day} meetings to {later}.
    vars: {later: [Thursday, Friday]}
    checks:
      - sql: SELECT count(*) FROM events WHERE id IN (SELECT value FROM json_each(:booked)) AND day != :later
        equals: 0
      - {unchanged: "SELECT * FROM events WHERE id NOT IN (SELECT value FROM json_each(:booked))"}
      - {unchanged: "SELECT id, cancelled FROM events"}
    solution:
      - {name: get_agenda, arguments: {day: "{day}"}}
      - {name: reschedule_events, arguments: {event_ids: "{booked}", new_day: "{later}"}}
  - id: longest
    split: test
    prompt: How many minutes is my longest meeting on {day}? Just the number, please.
    vars: {most: {sql: "SELECT max(minutes) FROM events WHERE day = :day"}}
    checks:
      - answer: {equals: "{most}"}
      - {unchanged: "SELECT * FROM events"}
    solution: [{name: get_agenda, arguments: {day: "{day}"}}, {answer: "{most}"}]

limits: {calls: 16}
