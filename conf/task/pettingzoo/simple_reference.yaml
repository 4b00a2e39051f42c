name: pettingzoo/simple_reference
task: simple_reference_v3
max_cycles: 100
local_ratio: 0.5
