# SAC with critics that see the whole group. The keys are in isac.yaml.
defaults:
  - isac
  - _self_

name: masac
coupled_discrete_values: true  # false also shows a critic the partners' discrete actions
