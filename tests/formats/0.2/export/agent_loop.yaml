- name: simrl
  _target_: simrl.learn.verl.agent_loop.ScenarioLoop
  simrl:
    scenario: support
