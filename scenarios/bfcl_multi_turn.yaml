# The Berkeley Function Calling Leaderboard (Gorilla team, UC Berkeley; Apache-2.0), read from its installed package:
#   pip install --no-deps bfcl-eval==2026.3.23 mpmath
# It has no faults of its own. Add any pack: simrl play bfcl_multi_turn --perturbations flaky_api
version: 1
description: The 200 conversations of BFCL's multi_turn_base, answered by its classes and graded by its checkers.

tools: {from: "bfcl/tasks.py:tools"}
tasks: [{from: "bfcl/tasks.py:conversations"}]

real: {python: "bfcl/backend.py:Backend", offline: true, concurrency: 64}
twin: bfcl/backend.py:Twin
state: {schema: "CREATE TABLE writes (name TEXT, arguments TEXT)"}
