# PPO with five action heads.
algorithm: ippo

task:
  name: pettingzoo/custom
  env: dials.py:Dials

model:
  num_cells: [64]
critic_model:
  num_cells: [64]

experiment:
  lr: 1e-2
  max_n_iters: 15
  on_policy_collected_frames_per_batch: 400
  on_policy_n_envs_per_worker: 20
  on_policy_n_minibatch_iters: 4
  on_policy_minibatch_size: 100
