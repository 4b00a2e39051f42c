# Your own env with JaxMARL's API.
name: jaxmarl/custom
env: null  # file.py:Class or module:factory
kwargs: {}
max_steps: null
label: null  # its name in lists and figures; by default the env's
