# PPO on a transformer that chooses the agents' actions in turn. The other keys are in ippo.yaml.
defaults:
  - ippo
  - _self_

name: mat
width: 64  # of each agent's embedding, which `model` gives
n_blocks: 1
n_heads: 1
