"""A terminal experiment manager for multi-agent reinforcement learning.

The public Python API is the names in `__all__`, and `marltui.policy.load_policy`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marltui.api import Run, launch, list_runs, sweep
    from marltui.errors import MarltuiError

__version__ = "0.3.0"
__all__ = ["MarltuiError", "Run", "__version__", "launch", "list_runs", "sweep"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line doesn't wait for them.
    if name in __all__:
        return getattr(importlib.import_module("marltui.api"), name)
    raise AttributeError(f"module 'marltui' has no attribute {name!r}")
