# SAC with critics that see one agent's observation and action.
name: isac
share_param_critic: true
num_qvalue_nets: 2
loss_function: l2  # l1, l2 or smooth_l1
delay_qvalue: true  # bootstrap from target critics
target_entropy: auto  # or a number
discrete_target_entropy_weight: 0.2  # auto's share of the greatest discrete entropy
relative_target_entropy: false  # auto allows for a Box whose range isn't 2
alpha_init: 1.0
alpha_lr: null  # null is experiment.lr
min_alpha: null
max_alpha: null
fixed_alpha: false
scale_mapping: biased_softplus_1.0  # from a network output to a Gaussian's scale
use_tanh_normal: true  # squash continuous actions into their bounds
