# MAPPO on the team's reward, whose agents are updated one after another. The keys are in ippo.yaml.
defaults:
  - ippo
  - _self_

name: happo
