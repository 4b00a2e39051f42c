"""A checkpoint's policies, to call on observations of your own. This imports torch."""

from collections.abc import Collection
from contextlib import closing, nullcontext
from pathlib import Path

import torch
from torch import Tensor

from marltui.errors import UsageError, suggest
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.checkpoints.loader import CPU, Loaded, opened
from marltui.learner.code.imports import code_of
from marltui.learner.data.evaluation import acting_in
from marltui.learner.envs.codec import Codec
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import View
from marltui.learner.models.stacked import as_block, evaluating
from marltui.learner.opponents.players import actors_for, learned
from marltui.learner.player import Player
from marltui.learner.randomness import Randomness
from marltui.learner.tensors import Tensors
from marltui.runs.home import find_run
from marltui.runs.run import Run
from marltui.runs.state.changes import Change
from marltui.runs.trust import require_trust


def load_policy(run: str | Path, at: str | int | None = None) -> "Policy":
    """`at` is a checkpoint's id or iteration. By default, the newest checkpoint is loaded."""
    found = find_run(str(run))
    checkpoint = found.find_checkpoint(None if at is None else str(at))
    require_trust([found])
    with opened(found, checkpoint.id) as loaded:
        config = loaded.config.with_experiment(parallel_collection=False)
        with (
            Randomness([]).set_aside(0),
            closing(
                make_env(config, 1, 0, CPU, training=False, carry_over=loaded.carry_over)
            ) as env,
        ):
            env.reset_all()  # the checkpoint may not know yet which groups are masked
            return Policy(found, checkpoint.steering().changes, loaded, env.codec(), env.masking)


class Policy:
    """A `player` plays episodes, while `outputs` and `act` look at one agent.

    For those two, observations are `[batch, ...]`, or a dict of such if the task's have several
    entries. Each is taken as at the start of an episode, and by an agent that has no neighbours.
    """

    def __init__(
        self, run: Run, changes: list[Change], loaded: Loaded, codec: Codec, masked: Collection[str]
    ) -> None:
        self._run, self._changes, self._codec = run, changes, codec
        self._config, self._algorithms = loaded.config, loaded.algorithms
        self._masked = {agent for name in masked for agent in self._algorithms[name].spec.agents}
        self._seats = learned(self._config, self._algorithms)
        self.agents = list(self._seats)

    def player(self) -> Player:
        """A new player, which acts as `eval` does for every group, whoever plays it there."""
        config, groups = self._config, self._algorithms
        plays_from_files = set(config.plays.values()) - {"random", "past"}
        with (
            code_of(self._run, self._changes) if plays_from_files else nullcontext(),
            Randomness([]).set_aside(0),
        ):
            actors = actors_for(config, groups, self._run.path)
        specs = {name: algorithm.inputs.env_spec for name, algorithm in groups.items()}
        together = [
            name
            for name, spec in specs.items()
            if (seat := self._seats.get(spec.agents[0])) is None or _heeds_others(seat[0])
        ]
        return Player(actors, specs, self._codec, acting_in(config, actors), together)

    def outputs(self, agent: str, observation: Tensor | Tensors) -> Tensor:
        """The agent's network: `[batch, outputs]` of means and raw scales, logits or Q-values."""
        algorithm, place, view = self._view(agent, observation)
        network = algorithm.policy.network
        with evaluating(network), as_block(network, algorithm.policy.blocks[place]):
            return network.forward(view)[:, 0, place]

    def act(self, agent: str, observation: Tensor | Tensors) -> Tensor | Tensors:
        """The agent's greedy action: `[batch, ...]`, or a dict of such if it has several heads."""
        if need := self._need_of(agent):
            raise UsageError(
                f"{agent}'s action depends on {need}, which policy.act doesn't have. Use "
                "policy.player(), which acts as `eval` does."
            )
        algorithm, place, view = self._view(agent, observation)
        outputs = self.outputs(agent, observation)[:, None, None].expand(*view.alive.shape, -1)
        action = {
            name: x[:, 0, place] for name, x in algorithm.choose(outputs, view, "greedy")[0].items()
        }
        return next(iter(action.values())) if len(action) == 1 else action

    def _need_of(self, agent: str) -> str | None:
        """Names what the agent acts on besides its present observation, if anything."""
        algorithm, _ = self._seat(agent)
        if _heeds_others(algorithm):
            return "the other agents of its group"
        if algorithm.rnn_state_size or algorithm.inputs.past:
            return "the episode's earlier steps"
        return "the env's action mask" if agent in self._masked and algorithm.spec.choices else None

    def _seat(self, agent: str) -> tuple[Algorithm, int]:
        if agent not in self._seats:
            raise UsageError(f"There is no agent {agent!r}. {suggest(agent, self.agents)}")
        return self._seats[agent]

    def _view(self, agent: str, observation: Tensor | Tensors) -> tuple[Algorithm, int, View]:
        algorithm, place = self._seat(agent)
        shapes = algorithm.inputs.env_spec.observation
        given = observation if isinstance(observation, dict) else {next(iter(shapes)): observation}
        if {name: tuple(x.shape[1:]) for name, x in given.items()} != shapes:
            raise UsageError(f"{agent} observes {shapes}, each with a batch dimension in front.")
        shape = (len(next(iter(given.values()))), 1, len(algorithm.spec.agents))
        inputs = {name: given[name][:, None, None].expand(*shape, *shapes[name]) for name in shapes}
        inputs = {name: x if x.dtype == torch.uint8 else x.float() for name, x in inputs.items()}
        alive = (torch.arange(shape[2]) == place).expand(shape)
        return (
            algorithm,
            place,
            algorithm.inputs.shown(View(inputs, alive, alive.new_zeros(*shape, 0), {})),
        )


def _heeds_others(algorithm: Algorithm) -> bool:
    is_joint = algorithm.acts_together and len(algorithm.spec.agents) > 1
    return is_joint or algorithm.policy.network.sees_neighbours
