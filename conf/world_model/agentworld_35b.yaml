# Qwen-AgentWorld-35B-A3B, served and sampled as its model card says.
# The run launches it on Ray's GPUs, unless you name running servers: world_model.urls=[http://host:8000/v1]
defaults:
  - none
  - _self_

temperature: 0.6
top_p: 0.95
top_k: 20
max_tokens: 32768
thinking: true
timeout_s: 1800  # A reply of 32,768 tokens, at 20 a second.

launch:
  model: Qwen/Qwen-AgentWorld-35B-A3B
  replicas: 1
  gpus: 4
  executable: vllm
  arguments:
    - --max-model-len=262144
    - --reasoning-parser=qwen3
    - --language-model-only  # It does not load without this.
    - --trust-remote-code
  env: {}
  startup_timeout_s: 3600
