# Your own TorchRL env.
name: torchrl/custom
env: null  # file.py:factory or module:factory
kwargs: {}
max_steps: null
label: null  # its name in lists and figures; by default the env's
turn_based: false  # whether a group's `mask` says who moves now, and not who is alive
