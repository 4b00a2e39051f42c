# MADDPG with two critics, smoothed targets and a delayed policy. The other keys are in iddpg.yaml.
defaults:
  - iddpg
  - _self_

name: matd3
delay_actor: true
own_q: true
relative_noise: true
policy_delay: 2  # critic updates for each of the policy's
target_noise: 0.2
target_noise_clip: 0.5
