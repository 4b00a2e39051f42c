# Q-learning on the sum of the agents' values. The keys are in iql.yaml.
defaults:
  - iql
  - _self_

name: vdn
