# MAPPO on MPE's spread, with discrete actions and episodes of 25 steps. With agent IDs it ends lower.
defaults:
  - algorithm: mappo
  - task: pettingzoo/simple_spread

tuned: false

task:
  max_cycles: 25

algorithm:
  lmbda: 0.7
  normalize_advantage: true
  entropy_coef: 0.01

model: {num_cells: [128, 128], activation_class: torch.nn.ReLU}
critic_model: {num_cells: [128, 128], activation_class: torch.nn.ReLU}

experiment:
  prefer_continuous_actions: false
  team_reward: true
  gamma: 0.9
  normalize_observations: true
  orthogonal_init: true
  on_policy_collected_frames_per_batch: 3000
  on_policy_n_minibatch_iters: 8
  max_n_frames: 3_000_000
  score: team_return

anneal:
  - {key: experiment.lr, to: 5.0e-5}
  - {key: algorithm.entropy_coef, to: 0.001}
