# @package _global_
# A small pretrained tool-calling model on two cores. It imitates the careful agent, mostly on generated scenarios so that
# what it learns holds on other tools. Its last steps are RL on your scenario alone.
policy:
  model: ibm-granite/granite-4.0-350m
  lora_rank: 16
  lora_layers: 16
  dtype: auto
  turn_tokens: 128
  eval_temperature: 0.0

learner:
  lr: 2.5e-4
  decay_steps: 125
  scale_advantages: false
  micro_batch_tokens: 1792

train:
  steps: 116
  groups: 4
  group_size: 4
  warm_up_steps: 108
  guide: true
  mix: {clean: 0.05, assorted_errors: 0.1}
  call_cost: 0.03
  in_a_row: 4
  generated:
    share: 0.8
    count: 87
    # The four kinds that are left are the report's. `lost_reply` is a timeout, which mcp_perturb holds out.
    without: [lost_reply, expired_token, conflict, throttled, dead_end, broken_json]
    warm_up_only: true

eval: {tasks: 100, per_perturbation: 0, in_simulation: false}
pool: {size: 1, episodes: 32}
