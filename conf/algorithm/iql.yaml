# Q-learning, each agent from its own reward.
name: iql
delay_value: true  # bootstrap from a target network
loss_function: l2  # l1, l2 or smooth_l1
