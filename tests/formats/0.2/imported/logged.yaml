# yaml-language-server: $schema=../../../../scenarios/scenario.schema.json
# After each change, run `simrl check` on this file. simrl's docs/scenarios.md explains every key.
version: 1
name: logged
# description: What this system is, in a sentence or two. A world model reads it.
system: Ask before you lend.

# Tools: show, lend, approve, login
tools:
  - from: logged.tools.json  # To take fewer, add `only: [...]` or `exclude: [...]`.
  # A world model can answer any tool. To answer one without a model, give it SQL over the state below:
  # - name: show
  #   sql: SELECT * FROM items

# The policy never sees this.
state:
  # tables:  # Rows, or the path of a CSV or SQLite file.
  #   items: [{id: 1, title: First}]
  # files:
  #   README.md: Hello.
  # notes: Whatever else a world model should know, such as permissions and quotas.

# real:
#   command: [python, server.py, "{workdir}"]

# From the traces. They show a world model how the system talks, so remove anything private.
demonstrations:
  - name: lend
    arguments: {id: 1}
    observation: "1"
  - name: show
    arguments: {id: 2}
    observation: '{"title": "Ulysses", "loans": 0}'
  - name: show
    arguments: {id: 2}
    observation: Retry in 30

perturbations:
  # Measured on the traces' 8 calls. The wordings are theirs, so remove anything private.
  - name: forbidden  # It hit 2 of the calls.
    # It is never seen to end. If a call or a wait would end it, change `lasts`.
    probability: 0.25  # 2 of 8 calls that it could begin on; 95%: 0.0319 to 0.651
    lasts: episode
    effect:
      kind: error
      message: 403 book 2 is rare

  - name: gone  # It hit 1 of the calls.
    # It is never seen to end. If a call or a wait would end it, change `lasts`.
    probability: 0.167  # 1 of 6 calls that it could begin on; 95%: 0.00421 to 0.641
    lasts: episode
    effect:
      kind: error
      message: "410"

  - name: broken_json  # It hit 1 of the calls.
    tools: [show]
    probability: 0.333  # 1 of 3 calls that it could begin on; 95%: 0.0084 to 0.906
    effect:
      kind: malformed

  # One of your own. With an effect, it needs no world model:
  # - name: maintenance
  #   tools: [show]
  #   probability: 0.3
  #   effect: {kind: error, message: Down for maintenance. Try again.}
  # Or just a sentence, which a world model carries out:
  # - Dates in replies are written day first.

# A fault above never passes, so an agent must be able to say that a task cannot be done.
reward: {give_up: 0.2}

# These checks ask only that tools were called. Before you train, check the outcome instead:
#   - {sql: "SELECT count(*) FROM items", equals: 2}
#   - {file: README.md, contains: Hello}
#   - {answer: {equals: 42}}
tasks:
  - id: trace_1
    prompt: Lend me a book.
    user:
      says:
        - Book 2.
    checks:
      - {called: show}
  - id: trace_2
    prompt: Lend me a book.
    user:
      says:
        - Book 1.
    checks:
      - {called: show}
      - {called: lend}
