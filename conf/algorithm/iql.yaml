# Q-learning, each agent from its own reward.
name: iql
delay_value: true  # bootstrap from a target network
double_q: false  # the policy picks the next action, and the target network values it
boltzmann: false  # explore by a softmax of the values, with ε as its temperature
loss_function: l2  # l1, l2 or smooth_l1
