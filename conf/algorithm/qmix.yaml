# Q-learning on a monotonic mix of the agents' values. The keys are in iql.yaml.
defaults:
  - iql
  - _self_

name: qmix
mixing_embed_dim: 32
