# @package _global_
# What the policy gains when its world model is under-trained, or is not shown the hidden state.
defaults:
  - override /world_model: tiny

simulator: llm
world_model:
  guards: false   # With them, the poor models' episodes would fail and their runs stop.

experiment:
  scenario: mcp_perturb   # unless +scenario= names another
  seeds: [0, 1, 2]
  arms: [controlled]
  variants:
    full: {}
    under_trained:
      world_model: {tiny: {steps: 400}}
    no_state:
      world_model: {show_state: false}
