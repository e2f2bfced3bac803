# @package _global_
# A small pretrained tool-calling model on two cores. It imitates the careful agent for some steps, and then learns by RL.
policy:
  model: ibm-granite/granite-4.0-350m
  lora_rank: 16
  lora_layers: 16
  turn_tokens: 128

learner:
  lr: 2.0e-4
  decay_steps: 96
  scale_advantages: false
  micro_batch_tokens: 1280

train:
  steps: 96
  groups: 4
  group_size: 4
  warm_up_steps: 86
  guide: true
  mix: {clean: 0.1, assorted_errors: 0.35}
  call_cost: 0.03

eval: {tasks: 100, per_perturbation: 0, in_simulation: false}
pool: {size: 1, episodes: 32}
