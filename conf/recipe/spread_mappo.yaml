# MAPPO on MPE's spread, with discrete actions and episodes of 25 steps. With agent IDs it ends lower.
defaults:
  - algorithm: mappo
  - task: pettingzoo/simple_spread

task:
  max_cycles: 25

algorithm:
  lmbda: 0.7
  entropy_coef: 0.01

experiment:
  prefer_continuous_actions: false
  team_reward: true
  max_n_frames: 3_000_000
  score: team_return

anneal:
  - {key: experiment.lr, to: 5.0e-5}
  - {key: algorithm.entropy_coef, to: 0.001}
