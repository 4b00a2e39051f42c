# Self-play on PettingZoo's Connect Four. Both seats share one policy.
defaults:
  - algorithm: ippo
  - task: pettingzoo/custom
  - model: layers/cnn
  - model@critic_model: layers/cnn

task:
  env: pettingzoo.classic.connect_four_v3:env

groups:
  player:
    plays: past

algorithm:
  entropy_coef: 0.02

model: &network
  cnn_num_cells: [32]
  cnn_kernel_sizes: [4]
  cnn_strides: [1]
  cnn_paddings: [1]
  cnn_activation_class: torch.nn.ReLU
  mlp_num_cells: [64]
  mlp_activation_class: torch.nn.ReLU
critic_model: *network

experiment:
  max_n_frames: 450_000
  evaluation_interval: 45_000
  evaluation_episodes: 60

anneal:
  - {key: experiment.lr, to: 1.0e-4}
