defaults:
  - experiment: default
  - algorithm: mappo
  - task: vmas/simple_tag
  - model: layers/mlp
  - model@critic_model: layers/mlp
  - launcher: local
  - _self_

seed: 0

# What one group does differently: groups.NAME.algorithm, .model, .critic_model and .lr
groups: {}

# Your own classes, like [file.py:Class], whose methods are called as the run trains
callbacks: []

# Changes at exact iterations, like {iteration: 50, share: false, group: adversary}
schedule: []
