# A Qwen3 of about 200,000 parameters, trained on the scenario's twin the first time that a run needs it.
# It runs in the simulator pool's own processes: python -m simrl.run +scenario=NAME simulator=llm world_model=tiny
defaults:
  - none
  - _self_

temperature: 0.6

tiny:
  layers: 4
  width: 64
  episodes: 12000           # recorded from the scenario's teacher, or else the careful agent
  test_episodes: 300        # on test tasks, for its fidelity
  strays: 0.5               # the chance of a repeated or mixed-up call before each of the teacher's
  steps: 6000
  batch: 16
  lr: 0.01
  seed: 0                   # its own, so that all seeds of a run share it
  cache: runs/world-models  # a folder for each scenario and settings; delete them freely
