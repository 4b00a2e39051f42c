# Tuned for time to a good return. Iterations are short, so the charts move within seconds.
# These go on top of base_experiment.yaml.

critics_see_all_groups: true  # as in the papers

gamma: 0.9
lr: 1.0e-3

# A VMAS step costs about the same for 60 envs as for 10.
on_policy_collected_frames_per_batch: 3000
on_policy_n_envs_per_worker: 60
on_policy_n_minibatch_iters: 4
on_policy_minibatch_size: 500
on_policy_output_init_scale: 0.01  # or a fresh critic's noise drowns small rewards
on_policy_scale_values: true  # or large rewards saturate it

off_policy_collected_frames_per_batch: 3000
off_policy_n_envs_per_worker: 60
off_policy_n_optimizer_steps: 200
off_policy_actor_lr_scale: 0.1  # or it runs to its bounds before the critic knows anything
polyak_tau: 0.02
exploration_anneal_frames: 60_000

parallel_collection: auto

checkpoint_interval: 120_000

render: false
loggers: []
create_json: false
project_name: marltui
