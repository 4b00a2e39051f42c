# Your own nn.Module, written for one agent. `model=file.py:Class` is short for this.
name: custom
module: null  # file.py:Class or module:Class
kwargs: {}
