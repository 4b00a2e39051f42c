name: vmas/simple_push
max_steps: 100
