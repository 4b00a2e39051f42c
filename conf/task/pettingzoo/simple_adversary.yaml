name: pettingzoo/simple_adversary
task: simple_adversary_v3
N: 2
max_cycles: 100
