# A GRU, then an MLP.
name: gru
hidden_size: 128
n_layers: 1
bias: true
dropout: 0.0  # between layers

mlp_num_cells: [256, 256]
mlp_layer_class: torch.nn.Linear
mlp_activation_class: torch.nn.Tanh
mlp_activation_kwargs: null
mlp_norm_class: null
mlp_norm_kwargs: null
