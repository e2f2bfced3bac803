model: null          # a hub name or a folder; null trains the tiny policy from scratch
lora_rank: 0         # 0 trains every weight
dtype: float32       # or bfloat16
temperature: 1.0     # in training and in evaluation
context: 4096        # tokens in a whole episode
turn_tokens: 256     # tokens that the policy may write in one turn
template: {}         # options of the chat template, such as +policy.template.enable_thinking=false

tiny:                # the tiny policy and its warm start; unused when `model` is set
  layers: 2
  width: 64
  vocabulary: 1200
  episodes: 5000     # of the scenario's teacher
  steps: 1200
  batch: 16
  lr: 5.0e-3
