# The terminal domain: a world model plays the shell, or a real one runs in a sandbox, which needs bubblewrap.
#   simrl play terminal_logs --env llm --world-model URL
#   simrl play terminal_logs --env real --condition clean
version: 1
name: terminal_logs
domain: terminal
description: A Debian server, where the user is `ops` on the host `web1`.

tools:
  - name: terminal
    description: Type at the terminal, wait, and see the screen. End a command with a newline.
    parameters:
      type: object
      properties:
        keystrokes: {type: string}
        duration: {type: number, minimum: 0, default: 1.0, description: Seconds to wait.}
      required: [keystrokes]
      additionalProperties: false

state:
  files:
    logs/api.log: |
      09:00 INFO started
      09:14 ERROR upstream closed the connection
      09:15 WARN slow reply
      09:40 ERROR disk quota reached
    logs/worker.log: |
      09:02 INFO started
      09:41 ERROR job 118 lost

real:
  shell: {user: ops, host: web1}
  optional: true

demonstrations:
  - name: terminal
    arguments: {keystrokes: "whoami\n", duration: 0.1}
    observation: "ops@web1:/workspace$ whoami\nops\nops@web1:/workspace$"

perturbations:
  - name: slow_disk
    instruction: Show the typed line only, with no output and no new prompt yet. Both come in the next turn.
    probability: 0.2
    max_in_a_row: 1
  - name: fork_fails
    instruction: Have bash fail to fork for lack of resources, and return to the prompt.
    probability: 0.15
    max_in_a_row: 2
    executes: false
  - name: broadcast
    instruction: Interrupt the output with a wall message about tonight's reboot.
    probability: 0.3
    split: test

tasks:
  - id: collect
    prompt: >-
      Write the ERROR lines of all files in /workspace/logs to /workspace/errors.txt,
      sorted and without file names. Leave the logs as they are.
    checks:
      - file: errors.txt
        equals: |
          09:14 ERROR upstream closed the connection
          09:40 ERROR disk quota reached
          09:41 ERROR job 118 lost
      - {file: logs, unchanged: true}
    solution:
      - {name: terminal, arguments: {keystrokes: "grep -h ERROR logs/* | sort > errors.txt\n"}}

limits: {calls: 12}
