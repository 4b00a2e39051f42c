# Defaults for an algorithm and a task, on top of experiment/default.yaml. A rule holds if the run's
# algorithm, its task and all of its models are in the rule's lists. A later rule wins, and so does
# any key that the user gives.

- set:
    experiment: {per_agent_values: true, off_policy_replayed_history: true}

# On short episodes with dense rewards, such as VMAS's and MPE's, 0.99 learns far more slowly.
- task: [mamujoco/*, meltingpot/*, rware/*]
  set:
    experiment: {gamma: 0.99}

# Its episodes are 1,000 steps long.
- task: [mamujoco/*]
  set:
    experiment: {on_policy_n_envs_per_worker: 10, off_policy_n_envs_per_worker: 10}

# Other models may rely on what their inputs mean, as an embedding or a radius does.
- models: [layers/mlp, layers/gru, layers/lstm]
  set:
    experiment: {normalize_observations: true}
    model: {num_cells: [128, 128]}
    critic_model: {num_cells: [128, 128]}

- algorithm: [ippo, mappo, happo, mat]
  set:
    experiment: {orthogonal_init: true}
    algorithm: {normalize_advantage: true, preserve_values: true}

- algorithm: [iddpg, maddpg, matd3, isac, masac, iql, vdn, qmix, qplex]
  set:
    experiment: {normalize_rewards: true, off_policy_n_steps: 3}

- algorithm: [iddpg, maddpg, matd3, isac, masac, iql, vdn, qmix, qplex]
  models: [layers/mlp]
  set:
    model: {activation_class: torch.nn.ReLU}
    critic_model: {activation_class: torch.nn.ReLU}

- algorithm: [iddpg, maddpg, matd3]
  set:
    experiment: {exploration_eps_end: 0.1}
    algorithm: {delay_actor: true, relative_noise: true}

- algorithm: [isac, masac]
  set:
    experiment: {off_policy_actor_lr_scale: 0.5}
    algorithm: {alpha_init: 0.1, alpha_lr: 3.0e-3, relative_target_entropy: true}

# With critics that can't see the partners, taking the lesser of two stalls the return.
- algorithm: [isac]
  task: [vmas/*]
  set:
    algorithm: {num_qvalue_nets: 1}

- algorithm: [iql, vdn, qmix, qplex]
  set:
    experiment:
      lr: 5.0e-4
      off_policy_n_steps: 5
      off_policy_lambda: 0.7
      exploration_eps_init: 1.0
      exploration_eps_end: 0.05
    algorithm: {double_q: true, hypernet_embed_dim: 64}

# These two stall on old experience, which their partners would no longer give.
- algorithm: [iql, qplex]
  task: [vmas/*, pettingzoo/simple_*]
  set:
    experiment: {off_policy_memory_size: 60_000}

- algorithm: [iql, qplex]
  task: [vmas/*]
  set:
    experiment: {off_policy_lambda: 0.9}

- algorithm: [qplex]
  task: [vmas/*]
  set:
    experiment: {lr: 3.0e-4}

# An MPE step costs more than learning from it, and good actions there are near their bounds.
- algorithm: [ippo, mappo, happo, mat]
  task: [pettingzoo/simple_*]
  models: [layers/mlp]
  set:
    experiment:
      gamma: 0.85
      critic_lr: 3.0e-3
      orthogonal_init: false
      on_policy_collected_frames_per_batch: 6000
      on_policy_n_minibatch_iters: 12
    algorithm: {lmbda: 0.5, clip_epsilon: 0.3, scale_mapping: biased_softplus_2.5}
    critic_model: {activation_class: torch.nn.SiLU}

# At that rate, these two move too far in one iteration.
- algorithm: [happo, mat]
  task: [pettingzoo/simple_*]
  models: [layers/mlp]
  set:
    experiment: {lr: 5.0e-4}
    algorithm: {lmbda: 0.4, clip_epsilon: 0.2}

- algorithm: [ippo, happo]
  task: [pettingzoo/simple_*]
  models: [layers/mlp]
  set:
    experiment: {on_policy_minibatch_size: 250}

# Its policy steps half as often as MADDPG's.
- algorithm: [matd3]
  task: [pettingzoo/simple_*]
  set:
    experiment: {off_policy_actor_lr_scale: 0.5}

# One action barely moves a long return there.
- algorithm: [iql, vdn, qmix, qplex]
  task: [pettingzoo/simple_*]
  set:
    experiment:
      gamma: 0.8
      lr: 1.0e-3
      off_policy_n_steps: 2
      off_policy_train_batch_size: 256
      off_policy_n_optimizer_steps: 120

- task: [lbf/*, rware/*]
  set:
    experiment: {team_reward: true}

- task: [lbf/*, rware/*]
  models: [layers/mlp, layers/gru, layers/lstm]
  set:
    experiment: {observe_agent_id: true}

# On a grid, agents that always take their likeliest action block one another for good.
- algorithm: [ippo, mappo, happo, mat]
  task: [lbf/*, rware/*]
  set:
    experiment: {gamma: 0.99, evaluation_deterministic_actions: false}
    algorithm: {entropy_coef: 0.01}

- algorithm: [iddpg, maddpg, matd3, isac, masac, iql, vdn, qmix, qplex]
  task: [lbf/*, rware/*]
  set:
    experiment:
      evaluation_deterministic_actions: false
      lr: 1.0e-3
      off_policy_actor_lr_scale: 1.0
      off_policy_train_batch_size: 256
      off_policy_n_optimizer_steps: 80
      polyak_tau: 0.05
    algorithm: {discrete_target_entropy_weight: 0.6, boltzmann: true}

- algorithm: [iql, vdn, qmix, qplex]
  task: [lbf/*, rware/*]
  set:
    experiment: {exploration_eps_end: 0.5, exploration_anneal_frames: 250_000}

# Food is several steps away, and long returns are only right for recent experience.
- algorithm: [iddpg, maddpg, matd3, isac, masac, iql, vdn, qmix, qplex]
  task: [lbf/*]
  set:
    experiment:
      gamma: 0.95
      off_policy_n_steps: 8
      off_policy_lambda: 0.9
      off_policy_memory_size: 45_000

- algorithm: [iql, vdn, qmix, qplex]
  task: [lbf/*]
  set:
    experiment: {gamma: 0.9, off_policy_lambda: 1.0}

- task: [lbf/*]
  models: [layers/mlp]
  set:
    model: {activation_class: torch.nn.Tanh}
    critic_model: {activation_class: torch.nn.Tanh}

- algorithm: [iddpg, maddpg, matd3]
  task: [lbf/*, rware/*]
  set:
    experiment: {off_policy_actor_lr_scale: 0.5}
    algorithm: {logit_penalty: 0.03, own_q: true}

# A critic that takes the choice as an input is slow to learn what each one is worth.
- algorithm: [iddpg, maddpg, matd3]
  task: [lbf/*, rware/*]
  models: [layers/mlp, layers/gru, layers/lstm]
  set:
    algorithm: {q_by_choice: true}

# Where groups are opposed, only evaluation shows progress, and one episode says little.
- task: [vmas/simple_tag, vmas/simple_adversary, vmas/simple_push, vmas/simple_world_comm]
  set:
    experiment: {evaluation_interval: 60_000, evaluation_episodes: 100}
