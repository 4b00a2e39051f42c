# Predators and prey from pixels, in a file written for BenchMARL.
defaults:
  - experiment: base_experiment
  - algorithm: ippo
  - task: meltingpot/predator_prey__orchard
  - model: layers/cnn
  - model@critic_model: layers/cnn
  - _self_

hydra:
  searchpath:
    - pkg://benchmarl/conf

seed: 199

task:
  max_steps: 500
  group_map:
    pred_policy: [player_0, player_1, player_2, player_3, player_4]
    prey_policy: [player_5, player_6, player_7, player_8, player_9, player_10, player_11, player_12]

model: &cnn
  mlp_num_cells: [256, 256]
  cnn_num_cells: [16, 32, 256]
  cnn_kernel_sizes: [8, 4, 11]
  cnn_strides: [4, 2, 1]
  cnn_paddings: [2, 1, 5]
  cnn_activation_class: torch.nn.ReLU

critic_model: *cnn

algorithm:
  entropy_coef: 0.001
  use_tanh_normal: True

experiment:
  sampling_device: cpu
  train_device: cuda:1
  buffer_device: cpu
  parallel_collection: True

  share_policy_params: False
  prefer_continuous_actions: False
  collect_with_grad: False
  gamma: 0.99
  lr: 2.5e-4
  adam_eps: 1e-6
  clip_grad_norm: True
  clip_grad_val: 5
  max_n_iters: null
  max_n_frames: 10_000_000

  on_policy_collected_frames_per_batch: 2_000
  on_policy_n_envs_per_worker: 20
  on_policy_n_minibatch_iters: 32
  on_policy_minibatch_size: 100

  evaluation: True
  render: True
  evaluation_interval: 20_000
  evaluation_episodes: 5
  evaluation_deterministic_actions: False
  evaluation_static: False

  loggers: [wandb, csv]
  create_json: False
  save_folder: null
  restore_file: null
  restore_map_location: null
  checkpoint_interval: 200_000
  checkpoint_at_end: True
  keep_checkpoints_num: 10000
  exclude_buffer_from_checkpoint: True
