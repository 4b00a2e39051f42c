# Q-learning on a duplex dueling mix of the agents' values. The other keys are in iql.yaml.
defaults:
  - iql
  - _self_

name: qplex
double_q: true
hypernet_embed_dim: 64
n_heads: 4  # of the advantages' weights
