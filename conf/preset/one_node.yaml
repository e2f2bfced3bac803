# @package _global_
# One node with 8 GPUs of 80 GB: 4 for the policy, and 4 for Qwen-AgentWorld, which writes every reply.
defaults:
  - override /learner: verl
  - override /world_model: agentworld_35b

simulator: llm

policy:
  model: Qwen/Qwen3-8B
  context: 32768
  turn_tokens: 4096

learner:
  gpus_per_node: 4
  micro_batch_tokens: 16384
  verl:
    actor_rollout_ref:
      actor:
        entropy_from_logits_with_chunking: true
        fsdp_config: {param_offload: true, optimizer_offload: true, ulysses_sequence_parallel_size: 2}
      rollout: {gpu_memory_utilization: 0.7}

train: {groups: 32, group_size: 8, max_staleness: 1, checkpoint_every: 10}
pool: {size: 4, episodes: 256}
