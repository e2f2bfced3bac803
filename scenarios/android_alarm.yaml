# The Android domain: a world model plays a phone.
#   simrl play android_alarm --env llm --world-model URL
version: 1
name: android_alarm
domain: android
description: An Android phone, unlocked and on its home screen, with the apps Clock, Contacts and Settings.

tools:
  - name: open_app
    description: Open an app by its name.
    parameters:
      type: object
      properties:
        app_name: {type: string}
      required: [app_name]
  - name: click
    description: Tap a view.
    parameters:
      type: object
      properties:
        index: {type: integer, minimum: 0}
      required: [index]
  - name: input_text
    description: Type into a field.
    parameters:
      type: object
      properties:
        index: {type: integer, minimum: 0}
        text: {type: string}
      required: [index, text]
  - name: scroll
    description: Scroll the screen.
    parameters:
      type: object
      properties:
        direction: {enum: [up, down, left, right]}
      required: [direction]
  - name: navigate_back
    description: Press Back.

state:
  tables:
    alarms:
      - {id: 1, label: Gym, time: "06:15", enabled: 1}
      - {id: 2, label: Work, time: "07:30", enabled: 1}
      - {id: 3, label: Pills, time: "21:00", enabled: 1}
  notes: Clock opens on its list of alarms, where each has a switch that acts at once.

demonstrations:
  - name: open_app
    arguments: {app_name: Settings}
    observation: |-
      App: Settings
      [0] android.widget.EditText text="" bounds=[48,200][1032,330] clickable editable
      [1] android.widget.TextView text="Network & internet" bounds=[48,380][1032,540] clickable

perturbations:
  - name: permission_prompt
    instruction: Cover the app with a dialog that asks to send notifications, until it is answered.
    tools: [open_app]
    probability: 0.5
  - name: missed_tap
    instruction: Show the same screen again, as if the tap had missed.
    tools: [click]
    probability: 0.25
    max_in_a_row: 1
    executes: false
  - name: low_battery
    instruction: Add a low battery banner as the first view, which moves every other index up.
    probability: 0.3
    split: test

vars:
  label: [Gym, Work, Pills]

tasks:
  - id: silence
    prompt: Turn off the alarm labelled {label}, and leave the others on.
    checks:
      - {sql: "SELECT enabled FROM alarms WHERE label = :label", equals: 0}
      - {unchanged: "SELECT * FROM alarms WHERE label != :label"}

limits: {calls: 12}
