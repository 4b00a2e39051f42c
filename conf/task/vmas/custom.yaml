# Your own VMAS scenario.
name: vmas/custom
env: null  # file.py, file.py:Class or module:Class
kwargs: {}
max_steps: 100
label: null  # its name in lists and figures; by default the env's
