# A group's live agents attend to one another, and an MLP then gives each its outputs.
name: attention
width: 64
n_heads: 2
n_layers: 1

mlp_num_cells: [64]
mlp_layer_class: torch.nn.Linear
mlp_activation_class: torch.nn.Tanh
mlp_activation_kwargs: null
mlp_norm_class: null
mlp_norm_kwargs: null
