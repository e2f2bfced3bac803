# @package _global_
# One GPU of 80 GB, which verl and vLLM take turns on. The twin answers, or a world model at world_model.urls.
defaults:
  - override /learner: verl

policy:
  model: Qwen/Qwen3-8B
  lora_rank: 32
  context: 16384
  turn_tokens: 2048

learner:
  micro_batch_tokens: 16384
  verl:
    actor_rollout_ref:
      actor:
        entropy_from_logits_with_chunking: true
        fsdp_config: {param_offload: true}
      rollout: {gpu_memory_utilization: 0.6, load_format: safetensors}

train: {groups: 16, group_size: 8, checkpoint_every: 10}
pool: {size: 2, episodes: 128}
