name: pettingzoo/simple_push
task: simple_push_v3
max_cycles: 100
