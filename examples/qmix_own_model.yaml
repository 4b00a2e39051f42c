# Four agents in one QMIX group, each with its own policy, made of your own model.
algorithm: qmix
model: beacons.py:Looker

task:
  name: pettingzoo/custom
  env: beacons.py:Beacons

experiment:
  share_policy_params: false
  lr: 3e-3
  gamma: 0.5
  max_n_iters: 12
  off_policy_collected_frames_per_batch: 200
  off_policy_n_envs_per_worker: 4
  off_policy_n_optimizer_steps: 40
  off_policy_train_batch_size: 64
  exploration_anneal_frames: null  # a third of this short run
