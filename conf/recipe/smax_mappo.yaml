# MAPPO on SMAX.
defaults:
  - algorithm: mappo
  - task: jaxmarl/smax

tuned: false

task:
  map: 2s3z

algorithm:
  entropy_coef: 0.005
  lmbda: 0.8
  normalize_advantage: true

model: {num_cells: [128, 128], activation_class: torch.nn.ReLU}
critic_model: {num_cells: [128, 128], activation_class: torch.nn.ReLU}

experiment:
  observe_agent_id: true
  normalize_observations: true
  orthogonal_init: true
  evaluation_deterministic_actions: false
  gamma: 0.98
  lr: 2.0e-3
  on_policy_n_envs_per_worker: 128
  on_policy_collected_frames_per_batch: 4096
  on_policy_minibatch_size: 512
  max_n_frames: 800_000

anneal:
  - {key: experiment.lr, to: 2.0e-4, start: 500_000}
