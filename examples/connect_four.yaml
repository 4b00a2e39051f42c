# Self-play on PettingZoo's Connect Four. Both seats share one policy.
defaults:
  - algorithm: ippo
  - task: pettingzoo/custom

task:
  env: pettingzoo.classic.connect_four_v3:env

groups:
  player:
    plays: past

algorithm:
  entropy_coef: 0.02

model:
  activation_class: torch.nn.ReLU
critic_model:
  activation_class: torch.nn.ReLU

experiment:
  max_n_frames: 450_000
  evaluation_interval: 45_000
  evaluation_episodes: 60
