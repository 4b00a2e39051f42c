"""A terminal experiment manager for multi-agent reinforcement learning.

`__version__` is the whole public Python API. Scripts use the `marltui` command and its JSON.
"""

__version__ = "0.1.0"
