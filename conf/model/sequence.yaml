# Models one after another: model.layers.l1=cnn model.layers.l2=lstm model.intermediate_sizes=[128]
name: sequence
layers: {}
intermediate_sizes: []  # the width between each two
