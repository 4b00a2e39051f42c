# One torch_geometric convolution over a graph of the group's agents.
name: gnn
topology: full  # full, empty or from_pos
self_loops: false
gnn_class: torch_geometric.nn.conv.GraphConv
gnn_kwargs:
  aggr: add

# Observation entries whose differences become edge features, for a class that takes those.
position_key: null
pos_features: 0
velocity_key: null
vel_features: 0
exclude_pos_from_node_features: false
edge_radius: null  # for from_pos
