# Your own VMAS scenario.
name: vmas/custom
env: null  # file.py, file.py:Class or module:Class
kwargs: {}
max_steps: 100
