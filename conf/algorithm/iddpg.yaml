# DDPG with critics that see one agent's observation and action.
name: iddpg
share_param_critic: true
loss_function: l2  # l1, l2 or smooth_l1
delay_value: true  # bootstrap from a target critic
use_tanh_mapping: true  # squash actions into their bounds; false clamps them
