# PPO with critics that see one agent's observation.
name: ippo
share_param_critic: true
clip_epsilon: 0.2
entropy_coef: 0.0
critic_coef: 1.0
loss_critic_type: l2  # l1, l2 or smooth_l1
lmbda: 0.9  # of generalised advantage estimation
normalize_advantage: false  # to mean 0 and variance 1, for each agent in each minibatch
clip_value: null  # how far a value may move from its old one, on the critic's scale
preserve_values: false  # when the critic's scale moves, adjust its last layer to match (PopArt)
scale_mapping: biased_softplus_1.0  # from a network output to a Gaussian's scale
use_tanh_normal: true  # squash continuous actions into their bounds
minibatch_advantage: false  # either value works: values are always computed in chunks
