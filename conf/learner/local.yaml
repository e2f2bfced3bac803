kind: local
device: auto             # auto gives a pretrained policy a GPU if Ray has one free; or cpu, or cuda
algorithm: grpo          # or gspo
lr: null                 # null: 3e-4 for the tiny policy, 1e-5 with LoRA, else 1e-6
decay_steps: 120         # the rate falls in a line over this many steps, and stays at a tenth; 0 keeps it
kl: 0.0                  # the weight of the KL divergence from the starting policy
clip: null               # [below, above]; null: [0.2, 0.28] for grpo, [3e-4, 4e-4] for gspo
scale_advantages: true   # divide by the group's standard deviation; false keeps a small difference in reward small
reset_momentum: false    # true drops Adam's momentum when a warm-up ends, so that it does not drive the first steps of RL
epochs: 1                # updates on each step's episodes
max_grad_norm: 1.0
micro_batch_tokens: 2048 # lower it if the update runs out of memory
