"""What watches and measures an iteration. `base.py` has the hooks, and `registry.py` the list."""
