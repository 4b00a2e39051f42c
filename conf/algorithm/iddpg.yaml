# DDPG with critics that see one agent's observation and action.
name: iddpg
share_param_critic: true
loss_function: l2  # l1, l2 or smooth_l1
delay_value: true  # bootstrap from a target critic
delay_actor: false  # and with a target policy's action
use_tanh_mapping: true  # squash actions into their bounds; false clamps them
own_q: false  # a policy climbs only its own Q, with the others' actions from replay
relative_noise: false  # noise is in units of half an action's range
prefer_continuous: true  # on a task with both kinds; false leaves it to experiment.prefer_continuous_actions
gumbel_temperature: 1.0  # for discrete actions
logit_penalty: 1.0e-3  # on their logits' squares; more keeps the policy exploring
q_by_choice: false  # the critic has an output for each discrete choice, and not an input
