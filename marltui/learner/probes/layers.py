"""The names that the metrics give to a network's parts and layers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from torch import nn


@cache
def layer_name(module: str, path: str, several_stages: bool) -> str:
    """From a path like `l1.stacked.module.encoder.0` to `policy.encoder.0`."""
    name = re.sub(r"\.stacked\.module(\.(own|group)\b)?", "", f"{module}.{path}".rstrip("."))
    return name if several_stages else re.sub(r"^(\w+(\.\d+|\.deviation)?)\.l1\b", r"\1", name)


def has_several_stages(paths: Sequence[str]) -> bool:
    return any("l2.stacked" in path for path in paths)


def layer_names(module: str, weight_names: Sequence[str]) -> list[str]:
    """Each weight's layer."""
    several = has_several_stages(weight_names)
    return [layer_name(module, name.rpartition(".")[0], several) for name in weight_names]


def layers_of(module: str, weight_names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of each layer's weights."""
    layers: dict[str, list[int]] = {}
    for position, layer in enumerate(layer_names(module, weight_names)):
        layers.setdefault(layer, []).append(position)
    return layers


def parts_of(module: str, weight_names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of a module's weights, and those of its parts, such as `policy.encoder`.

    A whole network's norm would hide an encoder that has stopped learning under a live head.
    """
    found = [
        re.search(r"(deviation|l\d+)(?:\.l1)?\.stacked\.module\.(?:own\.|group\.)?(\w+)", name)
        for name in weight_names
    ]
    several_stages = len({match[1] for match in found if match}) > 1
    parts: dict[str, list[int]] = {}
    for position, match in enumerate(found):
        if match:
            stage = f"{match[1]}." if several_stages else ""
            parts.setdefault(f"{module}.{stage}{match[2]}", []).append(position)
    return {module: list(range(len(weight_names)))} | (parts if len(parts) > 1 else {})


def named_layers(module: str, network: nn.Module) -> dict[str, nn.Module]:
    found = dict(network.named_modules())
    several = has_several_stages(list(found))
    # A wrapper and what it wraps have one name, and the inner one comes later.
    return {layer_name(module, path, several): layer for path, layer in found.items()}


def untrained_weights(module: str, network: nn.Module) -> dict[str, int]:
    """By `LAYER/frozen` or `LAYER/unregistered`, how many weights the optimizer doesn't have."""
    registered, counts = {id(weight) for weight in network.parameters()}, {}
    for name, layer in named_layers(module, network).items():
        own = layer.parameters(recurse=False)
        counts[f"{name}/frozen"] = sum(w.numel() for w in own if not w.requires_grad)
        for attribute, value in vars(layer).items():
            if attribute not in _KNOWN and not isinstance(value, int | float | str | None):
                strays = (w for w in _weights_in(value) if id(w) not in registered)
                counts[f"{name}.{attribute}/unregistered"] = sum(w.numel() for w in strays)
    return {key: count for key, count in counts.items() if count}


_KNOWN = frozenset([*vars(nn.Module()), "_slots"])


def _weights_in(value: Any) -> Iterator[nn.Parameter]:
    """Torch doesn't look inside a plain list or dict, and so neither does the optimizer."""
    match value:
        case nn.Parameter():
            yield value
        case nn.Module():
            yield from value.parameters()
        case list() | tuple() | Mapping():
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from _weights_in(item)
