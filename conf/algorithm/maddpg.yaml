# DDPG with critics that see the whole group. The keys are in iddpg.yaml.
defaults:
  - iddpg
  - _self_

name: maddpg
