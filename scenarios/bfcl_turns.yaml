# The Berkeley Function Calling Leaderboard (Gorilla team, UC Berkeley; Apache-2.0), read from its installed package:
#   pip install --no-deps bfcl-eval==2026.3.23 mpmath
# It is bfcl_multi_turn with other tasks, for models that would finish few whole conversations.
version: 1
description: Each turn of BFCL's multi_turn_base alone, after the gold calls of the turns before it.

tools: {from: "bfcl/tasks.py:tools"}
tasks: [{from: "bfcl/tasks.py:turns"}]
limits: {calls: 20}

real: {python: "bfcl/backend.py:Backend", offline: true, concurrency: 64}
twin: bfcl/backend.py:Twin
state: {schema: "CREATE TABLE writes (name TEXT, arguments TEXT)"}
