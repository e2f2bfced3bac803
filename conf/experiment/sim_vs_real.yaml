# @package _global_
# Every arm from one warm start a seed, on equal budgets, and then `simrl compare` over them all.
experiment:
  scenario: mcp_perturb   # unless +scenario= names another
  seeds: [0, 1, 2]
  arms: [controlled, uncontrolled, real_perturbed, real]
