# A smart-home hub that switches and dims the lights of a house.
name: home_lights

tools:
  - name: getLightsOn
    description: Get the lights that are on in a room.
    parameters: {type: object, properties: {room: {type: string}}, required: [room]}
    sql: SELECT device AS deviceId, brightness FROM lights WHERE room = :room AND power = 1 ORDER BY device
  - name: turnOff
    description: Turn lights off.
    parameters: {type: object, properties: {deviceIds: {type: array, items: {type: string}}}, required: [deviceIds]}
    sql: >-
      UPDATE lights SET power = 0
      WHERE device IN (SELECT value FROM json_each(:deviceIds)) RETURNING device AS deviceId
  - name: setBrightness
    description: Set the brightness of lights, in percent.
    parameters:
      type: object
      properties: {deviceIds: {type: array, items: {type: string}}, percent: {type: integer}}
      required: [deviceIds, percent]
    sql: >-
      UPDATE lights SET brightness = :percent
      WHERE device IN (SELECT value FROM json_each(:deviceIds)) RETURNING device AS deviceId, brightness

state:
  tables:
    lights:
      rows: [8, 11]
      columns:
        device: {choices: [L1, L2, L3, L4, L5, L6, L7, L8, L9, L10, L11, L12, L13, L14], unique: true}
        room: &rooms [kitchen, bedroom, hallway]
        power: [1, 1, 1, 1, 0]
        brightness: [60, 70, 80, 90, 100]

perturbations:
  - name: bridge_dropped
    probability: 0.3
    max_in_a_row: 2
    effect:
      kind: error
      message:
        - 'Bridge did not acknowledge the command. Send it again.'
        - 'ZIGBEE_CHANNEL_BUSY: transient radio interference'
  - {name: slow_mesh, tools: [getLightsOn], probability: 0.3, max_in_a_row: 1, effect: {kind: incomplete}}
  - {name: bulbs_missed, tools: [turnOff, setBrightness], probability: 0.5, max_in_a_row: 2,
     effect: {kind: partial_failure, argument: deviceIds}}

vars:
  room: *rooms
  lit: {sql: "SELECT device FROM lights WHERE room = :room AND power = 1 ORDER BY device", pick: all, at_least: 2}

tasks:
  - id: lights_out
    split: test
    prompt: Turn off all the lights that are on in the {room}.
    checks:
      - sql: SELECT count(*) FROM lights WHERE device IN (SELECT value FROM json_each(:lit)) AND power = 1
        equals: 0
      - {unchanged: "SELECT * FROM lights WHERE device NOT IN (SELECT value FROM json_each(:lit))"}
      - {unchanged: "SELECT device, brightness FROM lights"}
    solution: [{name: getLightsOn, arguments: {room: "{room}"}}, {name: turnOff, arguments: {deviceIds: "{lit}"}}]
  - id: dim
    split: test
    prompt: Dim every light that is on in the {room} to {level} percent.
    vars: {level: [10, 20, 25, 40]}
    checks:
      - sql: SELECT count(*) FROM lights WHERE device IN (SELECT value FROM json_each(:lit)) AND brightness != :level
        equals: 0
      - {unchanged: "SELECT * FROM lights WHERE device NOT IN (SELECT value FROM json_each(:lit))"}
      - {unchanged: "SELECT device, power FROM lights"}
    solution:
      - {name: getLightsOn, arguments: {room: "{room}"}}
      - {name: setBrightness, arguments: {deviceIds: "{lit}", percent: "{level}"}}

limits: {calls: 16}
