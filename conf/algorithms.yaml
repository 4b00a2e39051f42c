# Each algorithm's defaults, on top of experiment/default.yaml. Any key that the user gives wins.
# A key that the chosen model or the algorithm lacks is skipped.

any: &any  # also for your own algorithm, unless it is a subclass of one below
  experiment.gamma: auto
  experiment.normalize_observations: auto
  experiment.evaluation_deterministic_actions: auto
  model.num_cells: [128, 128]
  critic_model.num_cells: [128, 128]

mappo: &ppo
  <<: *any
  experiment.observe_agent_id: auto  # or agents that share a policy and meet act alike
  experiment.orthogonal_init: true
  experiment.lr_decay_start: 60_000  # or the steps' noise takes back some of what was learned
  experiment.on_policy_minibatch_size: 250
  algorithm.normalize_advantage: true
  algorithm.lmbda: 0.8
  algorithm.entropy_coef: 0.005
  algorithm.scale_mapping: biased_softplus_0.5
ippo: *ppo
mat: *ppo
happo: &in_turns
  <<: *ppo
  experiment.share_policy_params: false
mappo_lagrangian: *in_turns

any_off_policy: &off_policy  # names no algorithm
  <<: *any
  experiment.normalize_rewards: true
  experiment.off_policy_train_batch_size: 256
  experiment.off_policy_n_optimizer_steps: 120
  experiment.off_policy_memory_size: 100_000  # partners no longer act as in older experience
  experiment.polyak_tau: 0.05

any_actor_critic: &off_policy_actor  # names no algorithm
  <<: *off_policy
  experiment.observe_agent_id: auto
  experiment.agent_specific_critics: auto
  critic_model.norm_class: torch.nn.LayerNorm
  critic_model.mlp_norm_class: torch.nn.LayerNorm

matd3: &ddpg
  <<: *off_policy_actor
  experiment.off_policy_actor_lr_scale: 0.5
  experiment.exploration_eps_end: 0.1
  algorithm.delay_actor: true
  algorithm.own_q: true
  algorithm.logit_penalty: 0.03
  algorithm.q_by_choice: auto
maddpg: &undelayed
  <<: *ddpg
  experiment.off_policy_actor_lr_scale: 0.25  # its policy steps twice as often
iddpg: *undelayed

masac: &sac
  <<: *off_policy_actor
  experiment.off_policy_actor_lr_scale: 1.0
  experiment.orthogonal_init: true
  critic_model.activation_class: torch.nn.ReLU
  algorithm.alpha_init: 0.1
  algorithm.alpha_lr: 3.0e-3
  algorithm.max_alpha: auto
  algorithm.discrete_target_entropy_weight: 0.6
isac: *sac

any_q_learning: &q_network  # names no algorithm
  <<: *any
  experiment.normalize_rewards: true
  experiment.exploration_eps_init: 1.0
  experiment.exploration_eps_end: 0.05
  experiment.exploration_anneal_frames: 150_000
  algorithm.boltzmann: auto
  experiment.observe_agent_id: auto
  algorithm.advantage_scale: 0.25
  model.norm_class: torch.nn.LayerNorm
  model.mlp_norm_class: torch.nn.LayerNorm

pqn:
  <<: *q_network
  experiment.lr_decay_start: 60_000
  experiment.on_policy_minibatch_size: 125
  experiment.exploration_eps_end: 0.2
  algorithm.lmbda: 0.5

vdn: &q_with_replay
  <<: [*q_network, *off_policy]
  experiment.lr: 7.0e-4
  experiment.polyak_tau: 0.02  # with a quicker target, the values run away
  experiment.off_policy_memory_size: 45_000
  experiment.exploration_anneal_frames: 60_000
  algorithm.double_q: true
  algorithm.hypernet_embed_dim: 64
  algorithm.mixer_lr_scale: 0.2  # or a mixer explains the errors away before the agents learn
  algorithm.loss_function: auto
iql: *q_with_replay
qmix: *q_with_replay
qplex:
  <<: *q_with_replay
  algorithm.mixer_lr_scale: 3.0  # its weights on the advantages have to grow as those shrink
