name: pettingzoo/simple_spread
task: simple_spread_v3
max_cycles: 100
N: 3
local_ratio: 0.5
