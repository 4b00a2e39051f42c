name: vmas/simple_reference
max_steps: 100
