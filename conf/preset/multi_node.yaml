# @package _global_
# Six nodes with 8 GPUs of 80 GB each: four for the policy, and two for four replicas of Qwen-AgentWorld.
# Join them with ray.address, and put run_dir on storage that they share.
defaults:
  - override /learner: verl
  - override /world_model: agentworld_35b

simulator: llm
world_model:
  launch: {replicas: 4}

policy:
  model: Qwen/Qwen3-32B
  context: 32768
  turn_tokens: 4096

learner:
  nodes: 4
  gpus_per_node: 8
  micro_batch_tokens: 16384
  verl:
    actor_rollout_ref:
      actor:
        entropy_from_logits_with_chunking: true
        fsdp_config: {param_offload: true, optimizer_offload: true, ulysses_sequence_parallel_size: 2}
      rollout: {tensor_model_parallel_size: 4, gpu_memory_utilization: 0.7}

train: {groups: 64, group_size: 8, max_staleness: 1, checkpoint_every: 10}
pool: {size: 8, episodes: 512}
