"""A checkpoint's policies, to call on observations of your own. This imports torch."""

from pathlib import Path

import torch
from torch import Tensor

from marltui.errors import UsageError, suggest
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.checkpoints.loader import opened
from marltui.learner.envs.grouped import View
from marltui.learner.models.stacked import as_block, evaluating
from marltui.learner.opponents.lineup import learned
from marltui.learner.tensors import Tensors
from marltui.runs.home import find_run


def load_policy(run: str | Path, at: str | int | None = None) -> "Policy":
    """From a checkpoint's id or iteration; by default the newest."""
    found = find_run(str(run))
    checkpoint = found.find_checkpoint(None if at is None else str(at))
    with opened(found, checkpoint.id) as loaded:
        return Policy(learned(loaded.config, loaded.groups))


class Policy:
    """Observations are `[batch, ...]`, or a dict of such if the task's have several entries.

    Each is taken on its own, as at the start of an episode, and by an agent that has no neighbours.
    """

    def __init__(self, seats: dict[str, tuple[Algorithm, int]]) -> None:
        self._seats = seats
        self.agents = list(self._seats)

    def outputs(self, agent: str, observation: Tensor | Tensors) -> Tensor:
        """The agent's network: `[batch, outputs]` of means and raw scales, logits or Q-values."""
        group, place, view = self._view(agent, observation)
        network = group.policy.network
        with evaluating(network), as_block(network, group.policy.blocks[place]):
            return network.forward(view)[:, 0, place]

    def act(self, agent: str, observation: Tensor | Tensors) -> Tensor | Tensors:
        """The agent's greedy action: `[batch, ...]`, or a dict of such if it has several heads."""
        group, place, view = self._view(agent, observation)
        outputs = self.outputs(agent, observation)[:, None, None].expand(*view.alive.shape, -1)
        action = {
            name: x[:, 0, place] for name, x in group.choose(outputs, view, "greedy")[0].items()
        }
        return next(iter(action.values())) if len(action) == 1 else action

    def _view(self, agent: str, observation: Tensor | Tensors) -> tuple[Algorithm, int, View]:
        if agent not in self._seats:
            raise UsageError(f"There is no agent {agent!r}. {suggest(agent, self.agents)}")
        group, place = self._seats[agent]
        shapes = group.inputs.env_spec.observation
        given = observation if isinstance(observation, dict) else {next(iter(shapes)): observation}
        if {name: tuple(x.shape[1:]) for name, x in given.items()} != shapes:
            raise UsageError(f"{agent} observes {shapes}, each with a batch dimension in front.")
        shape = (len(next(iter(given.values()))), 1, len(group.spec.agents))
        inputs = {name: given[name][:, None, None].expand(*shape, *shapes[name]) for name in shapes}
        inputs = {name: x if x.dtype == torch.uint8 else x.float() for name, x in inputs.items()}
        alive = (torch.arange(shape[2]) == place).expand(shape)
        return group, place, group.inputs.shown(View(inputs, alive, alive.new_zeros(*shape, 0), {}))
