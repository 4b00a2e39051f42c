experiment: default
algorithm: mappo
task: vmas/simple_tag
model: layers/mlp
critic_model: layers/mlp
launcher: local

seed: 0

# Under experiment=default, take the algorithm's own defaults from algorithms.yaml
tuned: true

# RUN or RUN@CHECKPOINT, whose weights the networks start from
init_from: null

# What one group does differently: groups.NAME.algorithm, .model, .lr, .plays and so on
groups: {}

# Your own classes, like [file.py:Class], whose methods are called as the run trains
callbacks: []

# Changes at exact iterations, like {iteration: 50, share: false, group: adversary}
schedule: []

# Numbers that move smoothly, like {key: experiment.lr, to: 0}
anneal: []
