# Wide search in 1,000 full-size worlds of four kinds, for a pretrained policy.
version: 1
extends: search_fictional

state:
  world:
    theme: [smartphones_2029, cave_surveys, company_intranet, football_league]
    train_worlds: 1000
    test_worlds: 200

limits: {calls: 120}
reward: {call_cost: 0.003}
teacher: null
