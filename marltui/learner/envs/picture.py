"""What an env looks like."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
"""`[rows, columns, 3]`"""


def rendered(env: Any) -> Picture | None:
    """Renders as Gymnasium and PettingZoo do. Returns None for an env that can't."""
    inner = getattr(env, "unwrapped", env)
    if not hasattr(env, "render"):
        return None
    if getattr(inner, "render_mode", None) != "rgb_array":
        inner.render_mode = "rgb_array"
    try:
        picture = env.render()
    except NotImplementedError:
        return None
    return np.asarray(picture) if np.ndim(picture) in (2, 3) else None
