"""Deep Sets (Zaheer et al., 2017): encode each item, pool, and decode."""

import math

import torch
from torch import Tensor, nn
from torchrl.modules import MLP

from marltui.config.sections.models import DeepSetsConfig
from marltui.errors import UsageError
from marltui.learner.envs.spec import Shapes
from marltui.learner.models.mlp import features, n_features
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import load


def pool(items: Tensor, present: Tensor, how: str) -> Tensor:
    """From `[..., items, features]` to `[..., features]`, over the items that are present."""
    present = present[..., None]
    neutral = {"max": -math.inf, "min": math.inf, "mul": 1.0}.get(how, 0.0)
    reduce = {"max": torch.amax, "min": torch.amin, "mul": torch.prod}.get(how, torch.sum)
    pooled: Tensor = reduce(items.where(present, neutral), -2)  # type: ignore[operator]
    count = present.sum(-2)
    return (pooled / count.clamp_min(1) if how == "mean" else pooled).where(count > 0, 0)


class _SetFunction(nn.Module):
    def __init__(self, config: DeepSetsConfig, n_inputs: int, n_extra: int, n_outputs: int) -> None:
        super().__init__()
        self._how = config.aggr
        self.encoder = MLP(
            n_inputs,
            config.out_features_local_nn,
            num_cells=config.local_nn_num_cells,
            activation_class=load(config.local_nn_activation_class),
        )
        self.head = MLP(
            config.out_features_local_nn + n_extra,
            n_outputs,
            num_cells=config.global_nn_num_cells,
            activation_class=load(config.global_nn_activation_class),
        )

    def apply_to(self, items: Tensor, present: Tensor, *extra: Tensor) -> Tensor:
        pooled = pool(self.encoder(items), present, self._how)
        outputs: Tensor = self.head(features([pooled, *extra]))
        return outputs


def _sets_in(shapes: Shapes) -> list[str]:
    return [name for name, shape in shapes.items() if len(shape) == 2]


class OverItems(_SetFunction):
    """One agent's inputs, among which those shaped `[items, features]` form a set."""

    def __init__(self, config: DeepSetsConfig, shapes: Shapes, n_outputs: int) -> None:
        sets = _sets_in(shapes)
        if len({shapes[name][0] for name in sets}) != 1:
            raise UsageError(
                "layers/deepsets needs a set to pool: inputs shaped items × features, with one "
                f"number of items, or else a centralised critic's agents. Its inputs are {shapes}."
            )
        n_extra = n_features(shape for name, shape in shapes.items() if name not in sets)
        super().__init__(config, sum(shapes[name][1] for name in sets), n_extra, n_outputs)
        self._sets = sets

    def forward(self, inputs: Tensors) -> Tensor:
        items = features((inputs[name] for name in self._sets), n_leading=2)
        extra = [tensor for name, tensor in inputs.items() if name not in self._sets]
        return self.apply_to(items, torch.ones_like(items[..., 0], dtype=torch.bool), *extra)


class OverAgents(_SetFunction):
    """The whole group's `[batch, agents, ...]`, with the live agents as the set."""

    def __init__(self, config: DeepSetsConfig, shapes: Shapes, n_outputs: int) -> None:
        width = config.out_features_local_nn if _sets_in(shapes) else n_features(shapes.values())
        super().__init__(config, width, 0, n_outputs)
        self.items = OverItems(config, shapes, width) if _sets_in(shapes) else None

    def forward(self, given: tuple[Tensors, Tensor, Tensors]) -> Tensor:
        inputs, alive, _ = given
        each = {name: tensor.flatten(0, 1) for name, tensor in inputs.items()}
        agents = features(each.values()) if self.items is None else self.items(each)
        return self.apply_to(agents.view(*alive.shape, -1), alive)
