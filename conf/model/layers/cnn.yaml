# Convolutions over the images, which are height × width × channels, then an MLP over the result
# and the other inputs.
name: cnn
scale_pixels: true  # bring uint8 pixels to between 0 and 1
guard_encoder: true  # a LayerNorm before the MLP's first activation, which would saturate

cnn_num_cells: [32, 32, 32]
cnn_kernel_sizes: 3  # these three take one number, or one for each layer
cnn_strides: 1
cnn_paddings: 0
cnn_activation_class: torch.nn.Tanh
cnn_activation_kwargs: null
cnn_norm_class: null
cnn_norm_kwargs: null

mlp_num_cells: [32]
mlp_layer_class: torch.nn.Linear
mlp_activation_class: torch.nn.Tanh
mlp_activation_kwargs: null
mlp_norm_class: null
mlp_norm_kwargs: null
