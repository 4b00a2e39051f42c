"""The share of each layer's units that are saturated or dead, from one pass over a few frames."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from marltui.learner.models.stacked import block_by_block, evaluating
from marltui.learner.probes.layers import named_layers

# A Tanh's slope is down to 2% here.
SATURATED = 0.99


class _Watch(TorchFunctionMode):
    """Sees an activation whether it is a module or a call like `x.tanh()`."""

    def __init__(self) -> None:
        super().__init__()
        self.layer: str | None = None
        self.shares = defaultdict[str, list[Tensor]](list)

    def enter(self, layer: str, *_: object) -> None:
        self.layer = layer

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        match self.layer and getattr(func, "__name__", "").rstrip("_"):
            case "tanh":
                self._note("saturated", result.abs() > SATURATED)
            case "sigmoid":
                self._note("saturated", (2 * result - 1).abs() > SATURATED)
            case "relu" | "relu6" if result.ndim > 1:
                # A convolution's units are its channels.
                units = result.movedim(1, -1) if result.ndim == 4 else result
                self._note("dead", units.flatten(0, -2).amax(0) <= 0)
        return result

    def _note(self, kind: str, flags: Tensor) -> None:
        self.shares[f"{self.layer}/{kind}"].append(flags.float().mean())


@torch.no_grad()
def watch_activations(
    module: str, network: nn.Module, run: Callable[[], Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """What `run` returns, and the shares by `LAYER/saturated` and `LAYER/dead`.

    An activation counts for the last layer with a matrix before it, past any normalisation.
    """
    watch = _Watch()
    hooks = [
        layer.register_forward_pre_hook(partial(watch.enter, name))
        for name, layer in named_layers(module, network).items()
        if any(weight.ndim > 2 for weight in layer.parameters(recurse=False))  # blocks come first
    ]
    try:
        with evaluating(network), block_by_block(network), watch:
            outputs = run()
    finally:
        for hook in hooks:
            hook.remove()
    return outputs, {key: torch.stack(each).mean() for key, each in watch.shares.items()}
