# Your own env with a tuple for its agents, as EPyMARL takes them, or with SMAC's API.
name: gymnasium/custom
env: null  # file.py:Class, module:factory, or module:Id-v0 for one that the module registers
kwargs: {}
max_steps: null
label: null  # its name in lists and figures; by default the env's
