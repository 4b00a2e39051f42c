# PQN on SMAX.
defaults:
  - algorithm: pqn
  - task: jaxmarl/smax

tuned: false

task:
  map: 2s3z

algorithm:
  advantage_scale: 0.25
  lmbda: 0.8

model:
  num_cells: [128, 128]
  activation_class: torch.nn.ReLU
  norm_class: torch.nn.LayerNorm

experiment:
  observe_agent_id: true
  normalize_observations: true
  normalize_rewards: true
  gamma: 0.98
  lr: 5.0e-4
  on_policy_n_envs_per_worker: 128
  on_policy_collected_frames_per_batch: 4096
  on_policy_minibatch_size: 256
  exploration_eps_init: 1.0
  exploration_eps_end: 0.05
  exploration_anneal_frames: 150_000
  max_n_frames: 600_000

anneal:
  - {key: experiment.lr, to: 5.0e-5, start: 400_000}
