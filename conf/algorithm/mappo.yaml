# PPO with critics that see the whole group's observations. The keys are in ippo.yaml.
defaults:
  - ippo
  - _self_

name: mappo
