# @package _global_
# Every arm from one warm start a seed, on equal budgets, and then `simrl compare` over them all.
scenario: mcp_perturb
experiment:
  seeds: [0, 1, 2]
  arms: [controlled, uncontrolled, real_perturbed, real]
