# @package _global_
# A small pretrained tool-calling model on two cores. It imitates the careful agent for most steps, and then learns by RL.
# Three quarters of its tasks come from generated scenarios, so that what it learns holds on other tools.
policy:
  model: ibm-granite/granite-4.0-350m
  lora_rank: 16
  lora_layers: 16
  turn_tokens: 128
  eval_temperature: 0.0

learner:
  lr: 3.0e-4
  decay_steps: 115
  scale_advantages: false
  micro_batch_tokens: 1280

train:
  steps: 108
  groups: 4
  group_size: 4
  warm_up_steps: 102
  guide: true
  mix: {clean: 0.05, assorted_errors: 0.1}
  call_cost: 0.03
  in_a_row: 4
  # No timeouts, which mcp_perturb holds out. Faults that need a tool of their own would lengthen every prompt.
  generated: {share: 0.75, count: 81, without: [lost_reply, expired_token, conflict, throttled]}

eval: {tasks: 100, per_perturbation: 0, in_simulation: false}
pool: {size: 1, episodes: 32}
