"""Operations that are written in terms of others, on whole tensors, by their names in ATen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.compiled.obstacle import ObstacleError


def _only_if(flags: Tensor) -> None:
    """The branch becomes a guard, so VMAS takes any step on which a flag is false."""
    if not flags.all():
        raise ObstacleError("an operation meets values for which a kernel can't match torch")


def _extreme(name: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    values = getattr(x, f"a{name}")(() if dim is None else dim, keepdim)
    return values if dim is None else (values, getattr(x, f"arg{name}")(dim, keepdim))


def _product(x: Tensor, y: Tensor) -> Tensor:
    return (x[..., None] * y[..., None, :, :]).sum(-2, dtype=x.dtype)


def _distances(x: Tensor, y: Tensor, p: float = 2, _mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(x[..., None, :] - y[..., None, :, :], p, -1)  # type: ignore[no-any-return]


def _distances_by_products(x: Tensor, y: Tensor) -> Tensor:
    _only_if(torch.cat([x, y], -2).abs() < 1e18)  # or torch's squares overflow, and give NaN
    return _distances(x, y)


def _sorted(x: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> tuple[Tensor, Tensor]:
    """Each number's rank is how many come before it. NaN counts as the largest."""
    x = x.movedim(dim, -1)
    one, other, places = x[..., None], x[..., None, :], torch.arange(x.shape[-1])
    low, high = (one, other) if descending else (other, one)
    level = (other == one) | (other.isnan() & one.isnan())
    before = (low < high) | (high.isnan() & ~low.isnan()) | (level & (places < places[:, None]))
    order = ((before.sum(-1)[..., None] == places) * places[:, None]).sum(-2)
    return x.gather(-1, order).movedim(-1, dim), order.movedim(-1, dim)


def _top(x: Tensor, k: int, dim: int = -1, largest: bool = True, in_order: bool = True) -> Any:
    """Torch leaves the order of equal numbers open."""
    if not in_order:
        raise ObstacleError("torch's topk isn't supported with sorted=False")
    values, order = _sorted(x, dim, largest)
    n_pairs = min(k, x.shape[dim] - 1)
    one, other = values.narrow(dim, 0, n_pairs), values.narrow(dim, 1, n_pairs)
    _only_if((one < other) | (one > other))
    return values.narrow(dim, 0, k), order.narrow(dim, 0, k)


def _variance(
    power: float, x: Tensor, dim: Any = None, correction: float | None = 1, keepdim: bool = False
) -> Tensor:
    """Returns the variance to this power. Torch works it out in doubles."""
    _only_if(x.isfinite())
    mean = x.double().mean(dim, keepdim=True)
    freedom = x.numel() // mean.numel() - (1 if correction is None else correction)
    return ((x - mean).square().sum(dim, keepdim=keepdim) / max(freedom, 0)).pow(power).to(x.dtype)


def _softmax(x: Tensor, dim: int, _widen: bool) -> Tensor:
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def _running_sums(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Torch adds floats up in doubles."""
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.long))
    wide = x.double() if x.is_floating_point() else x
    sums = [wide.narrow(dim, 0, n + 1).sum(dim) for n in range(x.shape[dim])]
    return torch.stack(sums, dim).to(x.dtype)


def _biased_product(
    bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    """A factor of 0 also drops a NaN."""
    product = _product(x, y)
    scaled = alpha * product if alpha else torch.zeros_like(product)
    return beta * bias + scaled if beta else scaled


COMPOSITE: dict[str, Callable[..., Any]] = {
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "mm": _product,
    "bmm": _product,
    "addmm": _biased_product,
    "mv": lambda x, y: (x * y).sum(-1, dtype=x.dtype),
    "dot": lambda x, y: (x * y).sum(dtype=x.dtype),
    "_cdist_forward": _distances,
    "_euclidean_dist": _distances_by_products,
    "sort": _sorted,
    "topk": _top,
    "var": partial(_variance, 1),
    "std": partial(_variance, 0.5),
    "_softmax": _softmax,
    "cumsum": _running_sums,
    "_is_all_true": torch.all,
    "_is_any_true": torch.any,
}
