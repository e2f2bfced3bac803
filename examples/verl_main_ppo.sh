#!/usr/bin/env bash
# Train on a scenario from verl's own command. Further arguments are verl's, and win over those here.
set -euo pipefail
export HF_UPDATE_DOWNLOAD_COUNTS=0  # Else reading a local parquet file is reported to Hugging Face.

data=$PWD/data/mcp_perturb
[ -d "$data" ] || simrl export mcp_perturb --out "$data"

# What simrl adds: the tasks, the agent loop, and GRPO for groups that lose an episode to a broken simulator.
simrl=(
  data.train_files="$data/train.parquet"
  data.val_files="$data/test.parquet"
  actor_rollout_ref.rollout.agent.agent_loop_config_path="$data/agent_loop.yaml"
  actor_rollout_ref.model.external_lib=simrl.learn.verl.advantage
  algorithm.adv_estimator=simrl_grpo
)

python -m verl.trainer.main_ppo "${simrl[@]}" \
  actor_rollout_ref.model.path=Qwen/Qwen3-8B \
  actor_rollout_ref.rollout.name=vllm \
  actor_rollout_ref.rollout.n=8 \
  actor_rollout_ref.actor.ppo_mini_batch_size=32 \
  actor_rollout_ref.actor.use_dynamic_bsz=true \
  data.train_batch_size=32 \
  data.max_prompt_length=2048 \
  data.max_response_length=8192 \
  trainer.total_epochs=1 \
  trainer.test_freq=16 \
  trainer.logger=[console] \
  "$@"
