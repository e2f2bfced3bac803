# Only schemas, a described state and sentences: no twin, so a world model writes every reply.
#   simrl play mcp_calendar --env llm --world-model URL
version: 1
name: mcp_calendar
description: The MCP server of a team's calendar. It answers in JSON.

tools:
  - name: list_events
    description: List the events of a day, earliest first.
    parameters:
      type: object
      properties:
        day: {type: string, description: YYYY-MM-DD}
      required: [day]
  - name: create_event
    description: Put a one-hour event in a room.
    parameters:
      type: object
      properties:
        title: {type: string}
        day: {type: string, description: YYYY-MM-DD}
        hour: {type: integer, minimum: 8, maximum: 17}
        room: {enum: [Alder, Birch]}
      required: [title, day, hour, room]
  - name: cancel_event
    description: Remove an event.
    parameters:
      type: object
      properties:
        id: {type: integer}
      required: [id]

state:
  tables:
    events:
      - {id: 1, title: Planning, day: 2030-03-04, hour: 9, room: Alder}
      - {id: 2, title: Interview, day: 2030-03-04, hour: 10, room: Alder}
      - {id: 3, title: Budget, day: 2030-03-04, hour: 9, room: Birch}
  notes: Two events cannot share a room and an hour, and such a request gets a 409.

demonstrations:
  - name: list_events
    arguments: {day: 2030-01-07}
    observation: '[{"id": 41, "title": "Retro", "day": "2030-01-07", "hour": 15, "room": "Birch"}]'
  - name: create_event
    arguments: {title: Demo, day: 2030-01-07, hour: 11, room: Alder}
    observation: '{"id": 42, "title": "Demo", "day": "2030-01-07", "hour": 11, "room": "Alder"}'
  - {name: cancel_event, arguments: {id: 77}, observation: '{"error": "404 Not Found"}'}

perturbations:
  - name: syncing
    instruction: Refuse with HTTP 503, blaming a sync that will soon be over.
    probability: 0.2
    max_in_a_row: 2
    executes: false
  - name: lost_reply
    instruction: Answer with a gateway timeout that leaves open whether the event was made.
    tools: [create_event]
    on_calls: [1]
    executes: 0.5
  - name: day_first
    instruction: Write every date day first, as DD.MM.YYYY.
    probability: 0.5
    per: episode
    split: test

vars:
  title: [Design review, Onboarding, Incident drill]

tasks:
  - id: book
    prompt: Book "{title}" once on 2030-03-04, at the first hour from 9 on at which any room is free.
    checks:
      - {sql: "SELECT day, hour, room FROM events WHERE title = :title", equals: [[2030-03-04, 10, Birch]]}
      - {unchanged: "SELECT * FROM events WHERE title != :title"}
    solution:
      - {name: list_events, arguments: {day: 2030-03-04}}
      - {name: create_event, arguments: {title: "{title}", day: 2030-03-04, hour: 10, room: Birch}}

limits: {calls: 12}
