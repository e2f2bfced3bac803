# The one scenario here that a run trains on. It has more servers than usual, so that a GPU scores it in larger batches.
extends: mcp_perturb
name: mcp_perturb
real: {concurrency: 25}
