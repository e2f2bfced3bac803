# simrl play examples/terse.yaml
# python -m simrl.run +scenario=examples/terse.yaml
version: 1
extends: mcp_perturb
name: terse
environment: terse.py:Terse
