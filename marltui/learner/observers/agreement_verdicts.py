"""From the evidence that `agreement.py` gathers to its metrics.

The arrays are tiny and on the host, where NumPy takes a fraction of torch's time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors

# In standard errors. With less evidence than this, an agreement is nearer 0 than ±1.
DOUBT = 3.0
_TINY = 1e-12

Array = NDArray[Any]


def verdicts(spec: GroupSpec, window: Sequence[Tensors], together: Array) -> dict[str, float]:
    """`together` is true for each two agents that share weights."""
    gradients = np.concatenate([each["wishes"].numpy() for each in window], dtype=float)
    crowding, noise = (
        np.sum([each[key].numpy() for each in window], 0, float) for key in ("crowding", "noise")
    )
    by_agent = gradients.swapaxes(0, 1)
    products = by_agent[:, None] @ by_agent.swapaxes(1, 2)  # [agents, agents, parts, parts]
    pairs = _pairs(products, -crowding / np.sqrt(noise).clip(_TINY))
    metrics = {
        f"agreement/{spec.name}": pairs[together].mean(),
        f"sharing/{spec.name}/conflict": _conflict(gradients, together),
        f"sharing/{spec.name}/crowding": crowding[together].sum()
        / max(np.sqrt(2 * noise[together].sum()), _TINY),
    }
    conflicts = _conflicts(products)
    for a, b in np.argwhere(np.triu(together)):
        pair = f"{spec.agents[a]}/{spec.agents[b]}"
        metrics[f"agreement/{spec.name}/{pair}"] = pairs[a, b]
        metrics[f"sharing/{spec.name}/conflict/{pair}"] = conflicts[a, b]
    return {key: float(x) for key, x in metrics.items()}


def _across_parts(products: Array) -> tuple[Array, Array]:
    """From `[..., parts, parts]`: the sum over different parts, and its standard error in noise."""
    apart = products * (1 - np.eye(products.shape[-1]))
    return apart.sum((-2, -1)), np.maximum(np.sqrt(2 * (apart**2).sum((-2, -1))), _TINY)


def _pairs(products: Array, synergy: Array) -> Array:
    """`[agents, agents]`. The two measures count by their evidence, in standard errors."""
    common, errors = _across_parts(products)
    size, error = ((x[:, None] + x) / 2 for x in (common.diagonal().clip(0), errors.diagonal()))
    weight = np.maximum(size, abs(common)) / error + abs(synergy) + DOUBT
    agreement: Array = (common / error + synergy) / weight
    return agreement


def _conflicts(products: Array) -> Array:
    """`[agents, agents]`: how far each two agents' gradients differ, in standard errors."""
    own = np.moveaxis(products.diagonal(), -1, 0)
    total, error = _across_parts(own[:, None] + own - products - products.swapaxes(0, 1))
    return total / error


def _conflict(gradients: Array, together: Array) -> Array:
    """How far agents' gradients differ from their block's mean, in standard errors."""
    block = together + np.eye(len(together))
    differences = gradients - block / block.sum(1, keepdims=True) @ gradients
    flat = differences.reshape(len(gradients), -1)
    total, error = _across_parts(flat @ flat.T)
    return total / error
