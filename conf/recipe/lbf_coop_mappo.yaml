# MAPPO on Level-Based Foraging, where every food needs both agents.
defaults:
  - algorithm: mappo
  - task: lbf/foraging

tuned: false

task:
  id: Foraging-8x8-2p-2f-coop-v3

algorithm:
  entropy_coef: 0.01
  normalize_advantage: true

model: {num_cells: [128, 128]}
critic_model: {num_cells: [128, 128]}

experiment:
  observe_agent_id: true
  normalize_observations: true
  team_reward: true
  orthogonal_init: true
  evaluation_deterministic_actions: false
  gamma: 0.9
  max_n_frames: 1_200_000
  score: team_return

anneal:
  - {key: experiment.lr, to: 1.0e-4, start: 700_000}
  - {key: algorithm.entropy_coef, to: 0.002, start: 700_000}
