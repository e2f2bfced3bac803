"""Those of verl's options that say only where and how fast it trains, and so may change when a run resumes.

They have no fields of ours to say it on. An option that is not named here counts as bearing on the result.
"""

_PARALLELISM = """
    context_parallel_size data_parallel_size decode_tensor_model_parallel_size expert_fully_shard_parallel_size
    expert_model_parallel_size expert_parallel_size expert_tensor_parallel_size fully_shard_parallel_size
    pipeline_model_parallel_size pipeline_parallel_size tensor_model_parallel_size tensor_parallel_size
    ulysses_parallel_size ulysses_sequence_parallel_size virtual_pipeline_model_parallel_size
    num_workers dataloader_num_workers transfer_queue
"""
_MEMORY = """
    activation_offload_host_cache_limit_gb activation_offload_modules cpu_offload_gb enable_activation_offload
    enable_async_activation_offload enable_fsdp_offload enable_gradient_checkpointing entropy_checkpointing
    entropy_from_logits_chunk_size entropy_from_logits_with_chunking free_cache_engine gpu_memory_utilization
    kv_cache_memory_bytes layered_summon memory_limit_mb offload_policy optimizer_offload grad_offload param_offload
"""
_BATCHING = """
    chunked_prefill_size enable_chunked_prefill max_num_batched_tokens max_num_seqs use_remove_padding
    forward_max_token_len_per_gpu forward_micro_batch_size forward_micro_batch_size_per_gpu
    log_prob_max_token_len_per_gpu log_prob_micro_batch_size log_prob_micro_batch_size_per_gpu
    ppo_max_token_len_per_gpu ppo_micro_batch_size ppo_micro_batch_size_per_gpu
    max_token_len_per_gpu micro_batch_size_per_gpu
"""
_KERNELS = """
    chunk_gated_delta_rule_implementation disable_radix_cache enable_prefix_caching enforce_eager fused_kernel_options
    global_profiler profiler load_format use_dist_checkpointing use_fused_kernels use_liger
"""
_NAMES = frozenset((_PARALLELISM + _MEMORY + _BATCHING + _KERNELS).split())


def is_operational(dotted_key: str) -> bool:
    return not _NAMES.isdisjoint(dotted_key.split("."))
