"""The steps that make up an update, as an algorithm declares them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.errors import UsageError, suggest
from marltui.learner.optim.updates import Gather, Objective
from marltui.learner.tensors import Tensors


class Phase(NamedTuple):
    """One optimizer step, on the sum of some loss terms."""

    losses: Callable[[Any], Tensors]
    modules: Sequence[str] | None = None
    """The modules to train; by default all. The others pass gradients on, and don't change."""
    every: int = 1
    agents: Sequence[int] | None = None
    """The positions of the only agents whose steps count, and whose weights change."""

    def objective(
        self,
        position: int,
        gather: Gather,
        counted: Callable[[Tensor], Tensor],
        known: Collection[str],
    ) -> Objective:
        given = [self.modules] if isinstance(self.modules, str) else self.modules or known
        for name in given:
            if name not in known:
                raise UsageError(
                    f"A phase trains {name!r}, which is no module. {suggest(name, known)}"
                )
        agents = None if self.agents is None else tuple(self.agents)

        def gather_theirs(*indices: Tensor) -> Any:
            batch = gather.function(*indices)
            theirs = torch.zeros_like(batch.live)
            for agent in agents or ():
                theirs[..., agent] = batch.live[..., agent]
            return batch._replace(live=theirs)

        return Objective(
            gather if agents is None else gather._replace(function=gather_theirs),
            [self.losses],
            lambda batch: counted(batch.live),
            modules=tuple(name for name in known if name in given),
            agents=agents,
            identity=(position, getattr(self.losses, "__qualname__", None)),
        )
