# MATD3 on MPE's spread, with continuous actions and episodes of 25 steps.
defaults:
  - algorithm: matd3
  - task: pettingzoo/simple_spread

tuned: false

task:
  max_cycles: 25

model: {num_cells: [128, 128], activation_class: torch.nn.ReLU}
critic_model: {num_cells: [128, 128], activation_class: torch.nn.ReLU}

experiment:
  normalize_observations: true
  normalize_rewards: true
  off_policy_n_steps: 3
  team_reward: true
  observe_agent_id: true
  off_policy_actor_lr_scale: 0.5
  off_policy_train_batch_size: 256
  off_policy_n_optimizer_steps: 300
  exploration_eps_end: 0.2
  max_n_frames: 360_000
  score: team_return

anneal:
  - {key: experiment.lr, to: 1.0e-4, start: 240_000}
