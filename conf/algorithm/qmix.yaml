# Q-learning on a monotonic mix of the agents' values. The keys are in iql.yaml.
defaults:
  - iql
  - _self_

name: qmix
mixing_embed_dim: 32
hypernet_embed_dim: null  # the hidden layer of the networks that give the mixer's weights; null has none
