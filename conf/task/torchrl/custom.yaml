# Your own TorchRL env.
name: torchrl/custom
env: null  # file.py:factory or module:factory
kwargs: {}
max_steps: null
