"""A user's own module, written for one agent."""

from torch import Tensor, nn

from marltui.config.sections.models import CustomModelConfig
from marltui.errors import UsageError
from marltui.learner.envs.spec import Shapes
from marltui.learner.models.mlp import as_float
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import load
from marltui.vault import reveal


class Custom(nn.Module):
    """Gives the module a shape and a tensor if there is one input, and dicts of them if more."""

    def __init__(self, config: CustomModelConfig, shapes: Shapes, n_outputs: int) -> None:
        super().__init__()
        self._reference, self._n_outputs = config.module, n_outputs
        shape = next(iter(shapes.values())) if len(shapes) == 1 else shapes
        made = load(config.module)(shape, n_outputs, **reveal(config.kwargs))
        self.own = checked(made, config.module)

    def forward(self, inputs: Tensors) -> Tensor:
        floats = {name: as_float(tensor) for name, tensor in inputs.items()}
        first = next(iter(floats.values()))
        outputs = self.own(first if len(floats) == 1 else floats)
        return require_shape(outputs, (first.shape[0], self._n_outputs), self._reference)


def checked(module: object, reference: str) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise UsageError(f"{reference} isn't an nn.Module.")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise UsageError(f"{reference} has a lazy layer. Give the layer its input size.")
    return module


def require_shape(outputs: object, expected: tuple[int, ...], subject: str) -> Tensor:
    if not isinstance(outputs, Tensor) or outputs.shape != expected:
        given = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        raise UsageError(f"{subject} returned {given}, and should return {expected}.")
    return outputs
