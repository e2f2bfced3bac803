model: null          # a hub name or a folder; null trains the tiny policy from scratch
lora_rank: 0         # 0 trains every weight
lora_layers: null    # adapt only so many layers at the top, which makes an update cheaper; null: all
dtype: float32       # or bfloat16, for the local learner with LoRA; auto takes that where it is faster
temperature: 1.0
eval_temperature: null  # in evaluation, where 0 takes the likeliest token; null: as in training
context: 4096        # tokens in a whole episode
turn_tokens: null    # tokens in one turn; null: 1024, or for the tiny policy twice the longest that it was shown
template: {}         # options of the chat template, such as +policy.template.enable_thinking=false

tiny:                # the tiny policy and its warm start; unused when `model` is set
  layers: 2
  width: 64
  vocabulary: 1200
  episodes: 4000     # of the scenario's teacher, or else of the careful agent
  steps: 1000
  batch: 16
  lr: 5.0e-3
  start: null        # a tiny model's folder, or world_model for the run's own, to begin from; null: random weights
