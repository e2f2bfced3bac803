# The OS domain: a world model plays a desktop. The agent's pyautogui code is only read, and never run.
#   simrl play os_editor --env llm --world-model URL
version: 1
name: os_editor
domain: os
description: An Ubuntu desktop, on which a text editor has /workspace/agenda.txt open and has the focus.

tools:
  - name: run_pyautogui
    description: Work the mouse and keyboard with Python that calls pyautogui, and see the screen afterwards.
    parameters:
      type: object
      properties:
        code: {type: string}
      required: [code]

state:
  files:
    agenda.txt: |
      1. Welcome
      2. Budget
  notes: At first the caret stands before the first character.

demonstrations:
  - name: run_pyautogui
    arguments: {code: "pyautogui.hotkey('alt', 'f2')"}
    observation: "dialog\tRun a Command\t\t(760, 440)\t(400, 140)\ntext\tCommand\t\t(780, 500)\t(360, 32)\tfocused"

perturbations:
  - name: update_dialog
    instruction: Open a software update dialog that takes the focus and swallows this turn's input.
    probability: 0.25
    max_in_a_row: 1
    executes: false
  - name: slow_redraw
    instruction: Show the screen as it was before the action. It catches up in the next turn.
    probability: 0.2
    max_in_a_row: 1
  - name: german_menus
    instruction: Label all menus and buttons in German.
    probability: 0.5
    per: episode
    split: test

vars:
  item: [Hiring, Roadmap, Questions]

tasks:
  - id: append
    prompt: In the open editor, add the line "3. {item}" at the end of the agenda, and save it.
    checks:
      - {file: agenda.txt, contains: "1. Welcome\n2. Budget\n3. {item}"}
    solution:
      - name: run_pyautogui
        arguments:
          code: |
            pyautogui.hotkey('ctrl', 'end')
            pyautogui.write('3. {item}')
            pyautogui.hotkey('ctrl', 's')

limits: {calls: 12}
