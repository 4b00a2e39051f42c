# QMIX on Level-Based Foraging, where every food needs both agents.
defaults:
  - algorithm: qmix
  - task: lbf/foraging

tuned: false

task:
  id: Foraging-8x8-2p-2f-coop-v3

algorithm:
  double_q: true
  hypernet_embed_dim: 64

model:
  num_cells: [128, 128]
  activation_class: torch.nn.ReLU

experiment:
  observe_agent_id: true
  normalize_observations: true
  team_reward: true
  normalize_rewards: true
  observe_last_action: true  # or greedy agents walk into one another for good
  gamma: 0.9
  off_policy_n_steps: 5
  off_policy_lambda: 0.7
  off_policy_n_optimizer_steps: 50
  off_policy_train_batch_size: 512
  polyak_tau: 0.05
  exploration_eps_init: 1.0
  exploration_eps_end: 0.1
  exploration_anneal_frames: 400_000
  max_n_frames: 1_200_000
  score: team_return

anneal:
  - {key: experiment.lr, to: 1.0e-4, start: 600_000}
