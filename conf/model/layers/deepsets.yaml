# Pools over sets: observation entries shaped items × features and, in a centralised critic, agents.
name: deepsets
aggr: sum  # sum, mean, max, min or mul
local_nn_num_cells: [128, 128]
local_nn_activation_class: torch.nn.Tanh
out_features_local_nn: 256
global_nn_num_cells: [256, 256]
global_nn_activation_class: torch.nn.Tanh
