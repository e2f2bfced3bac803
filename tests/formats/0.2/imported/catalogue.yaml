# yaml-language-server: $schema=../../../../scenarios/scenario.schema.json
# After each change, run `simrl check` on this file. simrl's docs/scenarios.md explains every key.
version: 1
name: catalogue
# description: What this system is, in a sentence or two. A world model reads it.

# Tools: editBook
tools:
  - from: catalogue.tools.json  # To take fewer, add `only: [...]` or `exclude: [...]`.
  # A world model can answer any tool. To answer one without a model, give it SQL over the state below:
  # - name: editBook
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

perturbations:
  # Other packs: rate_limits, pagination, partial_batches, eventual_consistency, permissions.
  - include: flaky_api
  # One of your own. With an effect, it needs no world model:
  # - name: maintenance
  #   tools: [editBook]
  #   probability: 0.3
  #   effect: {kind: error, message: Down for maintenance. Try again.}
  # Or just a sentence, which a world model carries out:
  # - Dates in replies are written day first.

# These checks ask only that tools were called. Before you train, check the outcome instead:
#   - {sql: "SELECT count(*) FROM items", equals: 2}
#   - {file: README.md, contains: Hello}
#   - {answer: {equals: 42}}
tasks:
  - id: first
    prompt: Use the tool editBook.
    checks:
      - {called: editBook}
