# HAPPO on MaMuJoCo's HalfCheetah, as two agents with three joints each who see the whole body.
defaults:
  - algorithm: happo
  - task: mamujoco/half_cheetah_2x3

task:
  kwargs: {agent_obsk: null}

algorithm:
  lmbda: 0.9

experiment:
  share_policy_params: false
  gamma: 0.98
  lr: 5.0e-4
  on_policy_n_minibatch_iters: 8
  max_n_frames: 1_200_000

anneal:
  - {key: experiment.lr, to: 0}
