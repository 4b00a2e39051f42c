name: magent/adversarial_pursuit
map_size: 45
minimap_mode: false
tag_penalty: -0.2
max_cycles: 500
extra_features: false
