# @package _global_
# A policy that begins as a world model, beside one of the same size that begins from random weights.
# Both then have the same warm start and the same training, on the twin.
defaults:
  - override /world_model: tiny

policy:
  tiny:
    layers: 4   # those of the tiny world model
    width: 64

experiment:
  scenario: mcp_perturb   # unless +scenario= names another
  seeds: [0, 1, 2]
  arms: [controlled]
  variants:
    from_world_model:
      policy: {tiny: {start: world_model}}
    plain: {}
