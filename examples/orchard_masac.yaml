# The orchard with MASAC: a CNN, then an LSTM, and a critic for each group.
defaults:
  - algorithm: masac
  - task: meltingpot/predator_prey__orchard
  - model: sequence
  - model/layers@model.layers.l1: cnn
  - model/layers@model.layers.l2: lstm
  - model@critic_model: sequence
  - model/layers@critic_model.layers.l1: cnn
  - model/layers@critic_model.layers.l2: lstm
  - _self_

task:
  max_steps: 500
  group_map:
    pred_policy: [player_0, player_1, player_2, player_3, player_4]
    prey_policy: [player_5, player_6, player_7, player_8, player_9, player_10, player_11, player_12]

model: &cnn_then_lstm
  intermediate_sizes: [128]
  layers:
    l1:
      cnn_num_cells: [16, 32]
      cnn_kernel_sizes: [8, 4]
      cnn_strides: [8, 1]  # a sprite is 8 pixels wide
      cnn_activation_class: torch.nn.ReLU
      mlp_num_cells: [128]
    l2:
      mlp_num_cells: [128]

critic_model: *cnn_then_lstm

algorithm:
  alpha_init: 0.05  # rewards are rare, and an entropy bonus of 1 a step would drown them

experiment:
  gamma: 0.99
  lr: 2.5e-4
  parallel_collection: true
  off_policy_collected_frames_per_batch: 2000
  off_policy_n_envs_per_worker: 4
  off_policy_n_optimizer_steps: 50
  off_policy_actor_lr_scale: 1.0  # lr is low already
  polyak_tau: 0.005
  off_policy_memory_size: 50_000  # about 0.5 MB a frame, for both groups
  buffer_device: disk
  exclude_buffer_from_checkpoint: true
