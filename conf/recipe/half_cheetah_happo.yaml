# HAPPO on MaMuJoCo's HalfCheetah, as two agents with three joints each who see the whole body.
defaults:
  - algorithm: happo
  - task: mamujoco/half_cheetah_2x3

tuned: false

task:
  agent_obsk: 3
  kwargs:
    local_categories: [[qpos, qvel], [qpos, qvel], [qpos, qvel], [qpos, qvel]]

algorithm:
  normalize_advantage: true
  lmbda: 0.9
  clip_epsilon: 0.1
  use_tanh_normal: false
  scale_mapping: biased_softplus_0.4  # with wider noise it learns to run on its back

model:
  num_cells: [128, 128]
  activation_class: torch.nn.ReLU
critic_model:
  num_cells: [128, 128]
  activation_class: torch.nn.ReLU

experiment:
  share_policy_params: false
  normalize_observations: true
  orthogonal_init: true
  on_policy_n_envs_per_worker: 10
  gamma: 0.98
  lr: 5.0e-4
  on_policy_n_minibatch_iters: 8
  max_n_frames: 900_000

anneal:
  - {key: experiment.lr, to: 0, start: 400_000}
