"""Finding a user's model that lets the rows of a batch affect one another.

Those rows are any agents, envs and steps, so such a model trains on what it never sees as it acts.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.overrides import TorchFunctionMode

from marltui.config.sections.models import CustomModelConfig
from marltui.errors import UsageError
from marltui.learner.envs.grouped import View
from marltui.learner.models.network import Network, Part
from marltui.learner.models.stages import Stage, make_stage, sees_group
from marltui.learner.randomness import Randomness
from marltui.learner.tensors import Tensors, either, take
from marltui.learner.torch_private import buffer_table

LEAST_ROWS = 6
# As a share of the largest output. Rounding stays far below it.
TOLERANCE = 1e-4
# The first is for models that take no negative inputs, and the last saturates no softmax.
_DRAWS: tuple[Callable[..., Tensor], ...] = (
    torch.rand,
    torch.randn,
    lambda size: torch.randn(size) / 20,
)
_OF_AN_AGENT = (
    "A model is written for one agent, and those rows are unrelated agents, envs and steps. "
    "Compute each row on its own, or set sees_group = True to get the group's agents."
)
_OF_A_GROUP = "Those rows are unrelated envs and steps. The agents are the second dimension."


def refuse_mixing(networks: Iterable[Network], randomness: Randomness) -> None:
    """Each part is built anew for this, so that nothing of the run's is touched."""
    tried: list[Part] = []
    for network in networks:
        for part, stage in zip(network.parts, network.stages, strict=True):
            if not isinstance(model := part.config, CustomModelConfig) or part in tried:
                continue
            tried.append(part)
            blocks = stage.stacked.blocks
            size = sum(weight.nbytes for weight in stage.parameters()) / (max(blocks) + 1)
            if 4 * size > psutil.virtual_memory().available:  # the memory plan speaks of that
                continue
            with randomness.set_aside(0):
                if _mixes(part, len(blocks), randomness):
                    raise UsageError(
                        f"{model.module} mixes the rows of its batch: one row's output depends on "
                        f"the others. {_OF_A_GROUP if sees_group(model) else _OF_AN_AGENT}"
                    )


@torch.no_grad()
def _mixes(part: Part, n_agents: int, randomness: Randomness) -> bool:
    """A model that can't take made-up inputs on a CPU gets the benefit of the doubt."""
    # Whole groups, for a model that folds its rows into them.
    n_rows = n_agents * max(math.ceil(LEAST_ROWS / n_agents), 2)
    with suppress(Exception):
        blocks = (0,) * (n_agents if sees_group(part.config) else 1)
        module = _OneStep(make_stage(part.config, part.shapes, {}, part.n_outputs, blocks, False))
        _shake(module)
        for draw in _DRAWS:
            one, other = (
                {name: draw((n_rows, len(blocks), *shape)) for name, shape in part.shapes.items()}
                for _ in range(2)
            )
            for training in (False, True):
                with suppress(Exception):
                    if any(_rows_moved(module.train(training), one, other, randomness)):
                        return True
    return False


class _OneStep(nn.Module):
    """A stage on `[batch, agents, ...]`, with all agents alive and no memory."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, inputs: Tensors) -> Tensor:
        sequences = take(inputs, (slice(None), None))
        alive = torch.ones(next(iter(sequences.values())).shape[:3], dtype=torch.bool)
        memory = torch.zeros(len(alive), 1, self.stage.rnn_state_size)
        outputs: Tensor = self.stage(sequences, View({}, alive, alive, {}), memory)[0]
        return outputs


def _shake(module: nn.Module) -> None:
    """A last layer or a gate that starts at zero would hide what comes before it."""
    for weight in module.parameters():
        if weight.requires_grad and weight.numel():
            own = weight[0]  # without the dimension of blocks
            if own.ndim > 1 and own.numel() > 1:
                own += torch.randn_like(own) / (2 * math.sqrt(own[0].numel()))
            else:
                own += 0.1 + torch.rand_like(own) / 5


def _rows_moved(
    module: nn.Module, one: Tensors, other: Tensors, randomness: Randomness
) -> Iterator[bool]:
    """For some rows, whether the output changes when all the other rows do."""
    mode = _WithoutStatistics()

    def outputs(inputs: Tensors) -> Tensor:
        # Every pass starts alike, and draws the same dropout.
        double = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
        with randomness.set_aside(0):
            return mode.call(double, {name: x.clone() for name, x in inputs.items()})

    before = outputs(one)
    if module.training and mode.keeps_statistics:  # batch normalisation that is written by hand
        return
    least = TOLERANCE * before.nan_to_num(0, 0, 0).abs().max()
    if ((outputs(one) - before).abs() > least).any():  # noise that no seed controls
        return
    for row in (0, len(before) // 2, len(before) - 1):
        after = outputs(either(torch.arange(len(before)) == row, one, other))
        yield bool(((after[row] - before[row]).abs() > least).any())


class _WithoutStatistics(TorchFunctionMode):
    """Batch normalisation does nothing, and running statistics stay as they are."""

    keeps_statistics = False

    def call(self, module: nn.Module, inputs: Tensors) -> Tensor:
        self._buffers = {x.data_ptr() for x in module.buffers() if x.is_floating_point()}
        hook: Any = self._keep_buffer  # torch's annotation forgets that it may return a tensor
        with register_module_buffer_registration_hook(hook), self:
            outputs: Tensor = module(inputs)
        return outputs

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        first = args[0] if args else kwargs.get("input")
        if name in ("batch_norm", "rrelu"):  # how much the second draws depends on all the rows
            return first
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if writes and isinstance(first, Tensor) and first.data_ptr() in self._buffers:
            self.keeps_statistics = True
            return first
        return function(*args, **kwargs)

    def _keep_buffer(self, module: nn.Module, name: str, new: Tensor | None) -> Tensor | None:
        old: Tensor | None = buffer_table(module).get(name)
        if old is None or not old.is_floating_point():
            return new
        self.keeps_statistics = True
        return old
