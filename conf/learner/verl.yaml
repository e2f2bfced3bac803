# verl's own trainer. The keys of `local` mean the same here. docs/clusters.md explains the rest.
defaults:
  - local
  - _self_

kind: verl
device: auto             # auto: the CPU for the tiny policy, GPUs for a pretrained one; or cpu, or cuda
nodes: 1
gpus_per_node: 1
engine: auto             # what samples the policy. auto: vllm on GPUs, transformers on the CPU; or sglang
decay_steps: 0           # the rate's schedule is verl's
verl: {}                 # any option of verl's: +learner.verl.actor_rollout_ref.rollout.gpu_memory_utilization=0.6
