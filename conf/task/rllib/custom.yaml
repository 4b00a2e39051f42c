# Your own env in the style of RLlib's MultiAgentEnv.
name: rllib/custom
env: null  # file.py:Class or module:Class
kwargs: {}
max_steps: null
turn_based: false  # whether agents wait for their turn
label: null  # its name in lists and figures; by default the env's
