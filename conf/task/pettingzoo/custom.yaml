# Your own PettingZoo env, parallel or turn-based.
name: pettingzoo/custom
env: null  # file.py:factory or module:factory
kwargs: {}
max_steps: null
label: null  # its name in lists and figures; by default the env's
