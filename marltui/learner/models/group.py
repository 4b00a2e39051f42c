"""A module that has `sees_group = True`, and so gets all of its group's agents at once."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from marltui.errors import UsageError
from marltui.learner.envs.spec import Shapes
from marltui.learner.models.custom import checked, require_shape
from marltui.learner.models.mlp import as_float
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import parameters_of


class OfGroup(nn.Module):
    """From `[batch, agents, ...]` inputs, flags and memory, to outputs and the next memory."""

    def __init__(
        self,
        kind: Callable[..., Any],
        reference: str,
        shapes: Shapes,
        n_outputs: int,
        n_agents: int,
        arguments: dict[str, Any],
    ) -> None:
        """`reference` names the user's class, and is empty for one of marltui's."""
        super().__init__()
        self._reference, self._n_outputs = reference, n_outputs
        shape = next(iter(shapes.values())) if len(shapes) == 1 else shapes
        sized = {"n_agents": n_agents} if "n_agents" in parameters_of(kind) else {}
        module = checked(kind(shape, n_outputs, **sized | arguments), reference)
        self._attribute = "own" if reference else "group"  # marltui leaves `own` layers alone
        self.add_module(self._attribute, module)
        self.memory_size: int = getattr(module, "memory_size", 0)
        self._takes_alive = bool(self.memory_size) or len(parameters_of(module.forward)) > 1

    def forward(self, given: tuple[Tensors, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        inputs, alive, memory = given
        floats = {name: as_float(tensor) for name, tensor in inputs.items()}
        seen = next(iter(floats.values())) if len(floats) == 1 else floats
        module = getattr(self, self._attribute)
        if not self.memory_size:
            outputs = module(seen, alive) if self._takes_alive else module(seen)
        elif isinstance(both := module(seen, alive, memory), tuple) and len(both) == 2:
            outputs, memory = both
            require_shape(memory, (*alive.shape, self.memory_size), f"{self._reference}'s memory")
        else:
            raise UsageError(f"{self._reference} has a memory_size, so return (outputs, memory).")
        require_shape(outputs, (*alive.shape, self._n_outputs), self._reference)
        return outputs, memory
