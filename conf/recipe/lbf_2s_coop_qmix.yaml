# The same, with agents that see two cells far.
defaults:
  - lbf_coop_qmix

task:
  id: Foraging-2s-8x8-2p-2f-coop-v3

experiment:
  frame_stack: 6  # to remember where the food was
  gamma: 0.95
