# Diversity control (Bettini, Kortvelesy and Prorok, 2024), for PPO and DDPG with continuous actions:
# a shared MLP, plus a deviation for each agent that is scaled to the desired diversity.
name: dico
desired_snd: -1.0  # -1 leaves it unconstrained
tau: 0.01  # of the soft average that estimates the deviations' diversity
range_lr: 3.0e-5  # of the loss that keeps actions within their bounds
num_cells: [256, 256]
activation_class: torch.nn.Tanh
