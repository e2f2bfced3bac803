defaults:
  - policy: tiny
  - learner: local
  - world_model: none
  - world_model@judge: none   # for rubric checks; by default the world model judges
  - world_model@user_model: none   # plays a user who has a goal; by default the world model does
  - _self_
  - override hydra/hydra_logging: disabled
  - override hydra/job_logging: none

scenario: ???            # a path, or a name in ./scenarios or among the bundled ones; or several, as [A,B] or a folder
weights: null            # how often each is trained on: [3,1], or by name as {A:3}. By default, equally.
perturbations: []        # packs to add to each
arm: controlled          # controlled, uncontrolled, real_perturbed or real
simulator: grounded      # or llm
seed: 0
run_dir: null            # null: runs/SCENARIO-ARM-SEED-HASH. The same command on the same folder resumes.
variant: null            # a name for these settings, under which `simrl compare` shows the run apart
dry_run: false           # true checks everything and says what the run would take, but starts nothing

world_model:             # and the keys in conf/world_model
  show_state: true       # false leaves the hidden state out of its prompt
  guards: true           # false passes on its first reply, whatever a guard objects

train:
  steps: 120
  groups: 8              # tasks in a step
  group_size: 8          # episodes of each task
  max_staleness: 0       # under verl, how many steps' episodes may be played ahead of the update
  checkpoint_every: 1
  keep_checkpoints: 2    # the earlier one is for when the last is damaged
  guide: false           # where no episode of a group succeeds, also train on the careful agent's
  warm_up_steps: 0       # the first steps sample nothing, and train on one episode of the careful agent a group
  warm_up_on: calls      # those imitate its calls; or replies, which trains the policy as a world model
  reply_loss: 0.0        # the weight of predicting the tools' replies, in every step
  mix: {}                # shares of the groups that are clean, or meet a pack instead: +train.mix.clean=0.2
  call_cost: null        # in training, in place of the scenario's reward.call_cost
  curriculum: 0.0        # the share of groups aimed at the scenarios and faults whose rewards are still mixed; try 0.75
  in_a_row: 1            # consecutive tasks from one scenario, whose tool list a step then computes once
  generated:             # scenarios of `simrl generate`, only to train on
    share: 0.0           # of the groups
    count: 160
    without: []          # kinds of fault that they leave out
    warm_up_only: false  # true gives every step after the warm-up to your own scenarios

eval:
  tasks: 300             # of each scenario
  per_perturbation: 100  # how many of them also run under each perturbation alone
  total: 400             # with over 32 scenarios, the most tasks in all, on a sample of them
  in_simulation: true    # with a real system, also score in the simulator, which shows the gap between the two
  on_real: false         # score on a real system that its scenario marks optional; a real arm implies it

pool:
  size: null             # simulator actors: 2, or 1 where each would load a model
  episodes: 64           # at once, over all of them
  labels: {}             # Ray node labels that say where they go, such as +pool.labels.role=simulator

wandb:
  mode: offline          # online or disabled
  project: simrl
  entity: null

ray:
  address: null          # a cluster to join; null starts a private one

# simrl keeps its own files in run_dir.
hydra:
  run: {dir: .}
  sweep: {dir: runs/multirun, subdir: .}
  output_subdir: null
  job: {chdir: false}
  help:
    template: |
      python -m simrl.run +scenario=NAME_OR_PATH [KEY=VALUE ...]

      Trains a policy. dry_run=true only checks. These are the groups, as in world_model=tiny or +experiment=NAME:

      $APP_CONFIG_GROUPS
      And these are the keys:

      $CONFIG
