# MADDPG with rollouts that keep their graph through the simulator. It takes a GPU if there is one.
defaults:
  - experiment: base_experiment
  - algorithm: maddpg
  - task: vmas/navigation
  - _self_

experiment:
  collect_with_grad: true
  share_policy_params: false
  gamma: 0.9
  lr: 5e-4
  off_policy_collected_frames_per_batch: 6000
  off_policy_n_envs_per_worker: 10
