# Short iterations, so that the charts move and commands apply within seconds on a small CPU.
defaults:
  - base_experiment
  - _self_

gamma: 0.9
lr: 3.0e-4

# A VMAS step costs about the same for 60 envs as for 10, and 100 steps are one episode.
on_policy_n_envs_per_worker: 60
on_policy_n_minibatch_iters: 4

checkpoint_interval: 120_000
checkpoint_at_end: true

render: false
loggers: []
create_json: false
project_name: marltui
