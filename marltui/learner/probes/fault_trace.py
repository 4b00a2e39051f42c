"""Following a skipped update back to the first value in it that wasn't finite."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.optim.non_finite import NonFiniteError, agents_where
from marltui.learner.optim.updates import Update
from marltui.learner.probes.layers import layer_names
from marltui.learner.tensors import Tensors, map_tensors


def trace(algorithm: Algorithm, update: Update) -> NonFiniteError:
    """Observations and rewards were checked as they came, so this starts at the outputs."""
    batch = update.objective.gather()

    def found(place: str, agents: list[str]) -> NonFiniteError:
        return NonFiniteError(algorithm.spec.name, place, agents, batch)

    for module, sums in update.report.outputs.items():
        if (bad := ~sums.isfinite()).any():
            place = algorithm.output_name if module == "policy" else f"{module} outputs"
            return found(place, agents_where(algorithm.spec, bad))
    for term, loss in update.report.losses.items():
        if not loss.isfinite():
            agents = _blame(algorithm, update, lambda losses, _, term=term: losses[term])  # type: ignore[misc]
            return found(f"{term} loss", agents)

    # Gradients flow from the last layer to the first. If each is finite, their sum overflowed.
    module, norms = max(update.report.norms.items(), key=lambda pair: _badness(pair[1]).max())
    position = len(norms) - 1 - int(_badness(norms).flip(0).argmax())
    trainable = algorithm.modules[module]

    def own_gradient(_: Tensors, agent: int) -> Tensor:
        if (gradient := trainable.weights[position].grad) is None:
            return torch.zeros(())
        is_stacked = len(gradient.shape) > 1 and len(gradient) == max(trainable.blocks) + 1 > 1
        own = gradient[trainable.blocks[agent]] if is_stacked else gradient
        return own.square().sum()

    layer = layer_names(module, trainable.names)[position]
    return found(f"gradient of {layer}", _blame(algorithm, update, own_gradient))


def _badness(norms: Tensor) -> Tensor:
    return norms.nan_to_num(nan=torch.inf, posinf=torch.inf)


def _blame(
    algorithm: Algorithm, update: Update, suspect: Callable[[Tensors, int], Tensor]
) -> list[str]:
    """The agents whose data alone bring the fault about again.

    Masking the others out would not do, since 0 times their infinity is NaN too.
    """
    agents, updater, batch = algorithm.spec.agents, algorithm.updater, update.objective.gather()
    restore, blamed = updater.keep_buffers(), []
    for place, agent in enumerate(agents):

        def as_this_agent(x: Tensor, place: int = place) -> Tensor:
            per_agent = x.ndim > 2 and x.shape[2] == len(agents)
            return x[:, :, [place] * len(agents)] if per_agent else x

        with suppress(Exception):  # the user's model may object; the trace then names no agent
            losses = updater.gradients(update.objective, map_tensors(as_this_agent, batch), restore)
            if not suspect(losses, place).isfinite():
                blamed.append(agent)
        updater.clear_gradients()
        restore()
    return blamed
