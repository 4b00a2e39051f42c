# Short iterations, so that the charts move and commands apply within seconds on a small CPU.
defaults:
  - base_experiment
  - _self_

gamma: 0.9
lr: 3.0e-4

# A VMAS step costs about the same for 60 envs as for 10.
on_policy_collected_frames_per_batch: 3000
on_policy_n_envs_per_worker: 60
on_policy_n_minibatch_iters: 3
on_policy_minibatch_size: 300

off_policy_collected_frames_per_batch: 3000
off_policy_n_envs_per_worker: 60
off_policy_n_optimizer_steps: 300

parallel_collection: auto

checkpoint_interval: 120_000
checkpoint_at_end: true

render: false
loggers: []
create_json: false
project_name: marltui
