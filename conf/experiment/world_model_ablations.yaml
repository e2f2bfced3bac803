# @package _global_
# What the policy gains when its world model is under-trained, or is not shown the hidden state.
defaults:
  - override /world_model: tiny

simulator: llm
world_model:
  guards: false   # So that the policy meets each model's mistakes, and the twin corrects none.

experiment:
  scenario: mcp_perturb   # unless +scenario= names another
  seeds: [0, 1, 2]
  arms: [controlled]
  variants:
    full: {}
    under_trained:
      world_model: {tiny: {steps: 600}}
    no_state:
      world_model: {show_state: false}
