# A test scenario with unseen tools: the loading bay of a parcel depot.
version: 1
name: parcel_depot
description: The dispatch service of a local parcel depot. Its replies are JSON.
system: You are the dispatcher's assistant at a parcel depot. Use the depot's tools to handle each request.

tools:
  - name: load_van
    description: Put waiting parcels on a van. Confirms each parcel that went on board.
    parameters:
      type: object
      properties:
        van: {type: string, description: The van's colour.}
        parcels: &parcels {type: array, items: {type: integer}, description: Tracking numbers.}
      required: [van, parcels]
    sql: >-
      UPDATE parcels SET stage = 'loaded', van = :van
      WHERE stage = 'waiting' AND tracking IN (SELECT value FROM json_each(:parcels)) RETURNING tracking, van

  - name: return_to_sender
    description: Send waiting parcels back where they came from. Confirms each parcel that was sent back.
    parameters:
      type: object
      properties:
        parcels: *parcels
      required: [parcels]
    sql: >-
      UPDATE parcels SET stage = 'returned'
      WHERE stage = 'waiting' AND tracking IN (SELECT value FROM json_each(:parcels)) RETURNING tracking, stage

  - name: find_waiting_parcels
    description: Get the tracking number and weight of the parcels that wait for delivery to a town.
    parameters:
      type: object
      properties:
        town: {type: string}
      required: [town]
    sql: SELECT tracking, kg FROM parcels WHERE town = :town AND stage = 'waiting' ORDER BY kg

state:
  schema: >-
    CREATE TABLE parcels (
      tracking INTEGER PRIMARY KEY, town TEXT NOT NULL COLLATE NOCASE, kg INTEGER NOT NULL,
      stage TEXT NOT NULL, van TEXT COLLATE NOCASE)
  tables:
    parcels:
      rows: [6, 10]
      columns:
        tracking: {range: [40, 99], unique: true}
        town: &towns [Ashford, Dover, Hythe, Rye]
        kg: {range: [1, 20], unique: true}
        stage: [waiting, waiting, waiting, waiting, delivered]
        van: null

perturbations:
  - name: scanner_link_down
    probability: 0.2
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - '{"fault": "DEPOT_LINK_DOWN", "detail": "A momentary dropout. No action was taken; it is safe to reissue."}'
        - Dispatch could not take that order just now. Have another go.

  - name: manifest_in_parts
    tools: [find_waiting_parcels]
    probability: 0.6
    per: episode
    effect: {kind: paginate, page_size: 2, cursor_argument: continue_from, next_cursor: continue_from}

  - name: manifest_unfinished
    tools: [find_waiting_parcels]
    probability: 0.2
    max_in_a_row: 1
    effect: {kind: incomplete}

  - name: missed_scans
    tools: [load_van, return_to_sender]
    probability: 0.4
    max_in_a_row: 2
    effect: {kind: partial_failure, argument: parcels, fraction: 0.5}

vars:
  town: *towns
  waiting:
    sql: SELECT tracking FROM parcels WHERE town = :town AND stage = 'waiting' ORDER BY tracking
    pick: all
    at_least: 2

holdout: 0.2

tasks:
  - id: load
    prompt: The {colour} van leaves for {town} soon. Load it with all the parcels waiting to go there.
    vars:
      colour: [blue, green, red, white]
    checks:
      - {sql: "SELECT tracking FROM parcels WHERE stage = 'loaded' AND van = :colour ORDER BY tracking", equals: "{waiting}"}
      - &rest {unchanged: "SELECT * FROM parcels WHERE tracking NOT IN (SELECT value FROM json_each(:waiting))"}
    solution:
      - &find {name: find_waiting_parcels, arguments: {town: "{town}"}}
      - {name: load_van, arguments: {van: "{colour}", parcels: "{waiting}"}}

  - id: send_back
    prompt: We no longer deliver to {town}, so the parcels waiting for it must all go back to their senders.
    checks:
      - {sql: "SELECT tracking FROM parcels WHERE stage = 'returned' ORDER BY tracking", equals: "{waiting}"}
      - *rest
    solution:
      - *find
      - {name: return_to_sender, arguments: {parcels: "{waiting}"}}

  - id: heaviest
    prompt: I need the tracking number of the heaviest parcel waiting for {town}. Reply with that number and nothing else.
    vars:
      heaviest: {sql: "SELECT tracking FROM parcels WHERE town = :town AND stage = 'waiting' ORDER BY kg DESC LIMIT 1"}
    checks:
      - answer: {equals: "{heaviest}"}
      - {unchanged: "SELECT * FROM parcels"}
    solution:
      - *find
      - {answer: "{heaviest}"}

limits: {calls: 16}
reward: {call_cost: 0.03}
