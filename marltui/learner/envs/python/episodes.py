"""One simulator's episodes, as arrays by group: who is alive, what they see and may do."""

import pkgutil
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marltui.config.tasks import TaskConfig
from marltui.errors import MarltuiError, suggest
from marltui.learner.envs.info import numbers_in, one_number
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python import spaces
from marltui.learner.envs.python.simulator import Identity, Simulator, Turn
from marltui.learner.envs.python.spaces import MASK, Arrays
from marltui.learner.envs.spec import AgentSpec, GroupMap, GroupSpec, Shapes

MOST_EMPTY_EPISODES = 100
TURN = "my_turn"


class Description(NamedTuple):
    agents: dict[str, AgentSpec]
    groups: GroupMap
    state: Shapes


class GroupArrays(NamedTuple):
    """Arrays are `[agents, ...]`."""

    observation: Arrays
    alive: NDArray[np.bool_]
    action_mask: NDArray[np.bool_]
    reward: NDArray[np.float32]
    terminated: NDArray[np.bool_]


class Frame(NamedTuple):
    groups: dict[str, GroupArrays]
    state: Arrays
    over: bool
    infos: dict[str, dict[str, float]]
    """The numbers that each agent was given, for those that were given any."""
    masking: list[str]
    """The groups that were given an action mask."""
    notices: dict[str, str]


class Episodes:
    """Built with its first episode begun, since only then can a simulator show its state.

    Copies of an env may list their agents in different orders, so `arrange` gives all the same.
    """

    def __init__(
        self, task: TaskConfig, continuous: bool, with_state: bool, identity: Identity
    ) -> None:
        make = pkgutil.resolve_name(f"marltui.learner.envs.{task.family.simulator}")
        self._simulator: Simulator = make(task, continuous, identity)
        self._max_steps, self._with_state = task.max_steps, with_state
        self._checks_closely, self._unplayed = False, True
        self._notices: dict[str, str] = {}
        self._first_turn = self._begin(identity.seed)
        self._ids = {str(agent): agent for agent in self._simulator.action_spaces}
        if len(self._ids) < len(self._simulator.action_spaces):
            raise MarltuiError(
                f"Two of the env's agents are written alike: {[*self._simulator.action_spaces]}."
            )
        self._state_shapes = {key: array.shape for key, array in self._read_state().items()}

    def describe(self) -> Description:
        simulator, agents = self._simulator, {}
        for name, agent in self._ids.items():
            with _about(agent):
                blank = spaces.blank_observation(simulator.observation_spaces[agent])
                heads = spaces.heads_of(simulator.action_spaces[agent])
            shapes = {key: array.shape for key, array in blank.items()}
            shapes |= {TURN: (1,)} if simulator.turn_based or not shapes else {}
            pixels = frozenset(key for key, array in blank.items() if array.dtype == np.uint8)
            agents[name] = AgentSpec(shapes, heads, pixels)
        return Description(agents, simulator.default_groups(), self._state_shapes)

    def arrange(self, groups: dict[str, GroupSpec], state: Shapes) -> None:
        members = {agent for group in groups.values() for agent in group.agents}
        if odd := sorted(members ^ self._ids.keys()):
            raise MarltuiError(
                f"Copies of the env differ in their agents: only some have {odd[0]}."
            )
        self._groups, self._state_shapes = groups, state
        self._places = {
            self._ids[agent]: (name, position)
            for name, group in groups.items()
            for position, agent in enumerate(group.agents)
        }
        self._choices = {
            self._ids[x]: group.own_choices(x) for group in groups.values() for x in group.agents
        }
        self._pixels = {
            name: {key for own in group.own.values() for key in own.pixels}
            for name, group in groups.items()
        }

    def check_closely(self) -> None:
        self._checks_closely = True

    def reset(self) -> Frame:
        turn = self._first_turn if self._unplayed else self._begin(seed=None)
        self._steps, self._first_turn = 0, turn
        self._alive: set[Any] = set()
        self._gone: set[Any] = set()
        self._seen: dict[Any, Arrays] = {}
        self._last_actions: dict[Any, Arrays] = {}
        return self._frame(turn, over=False)

    def step(self, actions: dict[str, Arrays]) -> Frame:
        chosen = {}
        for agent in self._to_act:
            group, position = self._places[agent]
            heads = {head: values[position] for head, values in actions[group].items()}
            chosen[agent] = spaces.write_action(self._simulator.action_spaces[agent], heads)
            self._last_actions[agent] = heads
        turn = self._simulator.step(chosen)
        self._steps, self._unplayed = self._steps + 1, False
        return self._frame(turn, over=turn.over or self._steps == self._max_steps)

    def render(self) -> Picture | None:
        return self._simulator.render()

    def close(self) -> None:
        self._simulator.close()

    def _begin(self, seed: int | None) -> Turn:
        for attempt in range(MOST_EMPTY_EPISODES):
            if not (turn := self._simulator.reset(None if attempt else seed)).over:
                return turn
        raise MarltuiError(f"The env had no agents after {MOST_EMPTY_EPISODES} resets in a row.")

    def _frame(self, turn: Turn, over: bool) -> Frame:
        self._follow(turn, over)
        masking: list[str] = []
        groups = {name: self._arrays(group, turn, masking) for name, group in self._groups.items()}
        state = self._read_state()
        if (shapes := {key: array.shape for key, array in state.items()}) != self._state_shapes:
            raise MarltuiError(f"The env's state was {self._state_shapes}, and now is {shapes}.")
        infos = {str(agent): numbers_in(info, one_number) for agent, info in turn.infos.items()}
        notices, self._notices = self._notices, {}
        return Frame(groups, state, over, {k: x for k, x in infos.items() if x}, masking, notices)

    def _follow(self, turn: Turn, over: bool) -> None:
        for role, agents in (("has act", turn.to_act), ("gave a reward to", turn.rewards)):
            for agent in agents:
                if agent not in self._places:
                    raise MarltuiError(
                        f"The env {role} {agent!r}, an agent that it didn't declare in "
                        f"possible_agents. {suggest(agent, map(repr, self._places))}"
                    )
        # Those whom the episode's end cuts off stay alive in its last view, to be bootstrapped.
        leaving = turn.terminated if over else turn.terminated | turn.truncated
        self._to_act, self._gone = turn.to_act, (self._gone | leaving).difference(turn.to_act)
        self._alive = self._alive.union(turn.to_act, turn.present) - self._gone
        for agent in self._seen.keys() - self._alive:
            del self._seen[agent]
        acting = set(turn.to_act)
        for agent in self._places:
            if agent in acting and turn.observations.get(agent) is None:
                space = self._simulator.observation_spaces[agent]
                raise MarltuiError(
                    f"The env gave no observation to {agent}, whose space says {space}."
                )
            if turn.observations.get(agent) is not None:
                self._see(
                    agent, turn.observations[agent], must_fit=agent in acting or not turn.present
                )
        if not (over or self._simulator.turn_based) and (waiting := self._alive - acting):
            self._notices["waiting"] = (
                f"{min(map(str, waiting))} waits while others act, and is shown its last "
                "observation. With task.turn_based=true, agents also see whether it is their turn."
            )

    def _see(self, agent: Any, given: Any, must_fit: bool) -> None:
        """What an agent that waits is shown isn't part of PettingZoo's contract."""
        space = self._simulator.observation_spaces[agent]
        try:
            with _about(agent):
                self._seen[agent] = spaces.read_observation(
                    space, given := spaces.without_mask(space, given)
                )
        except MarltuiError:
            if must_fit:
                raise
            return
        for fault in spaces.out_of_bounds(space, given) if self._checks_closely else ():
            self._notices.setdefault("bounds", f"{agent}'s {fault}. It is used as it is.")

    def _arrays(self, group: GroupSpec, turn: Turn, masking: list[str]) -> GroupArrays:
        agents, pixels = [self._ids[name] for name in group.agents], self._pixels[group.name]
        observation = {
            key: np.zeros((len(agents), *shape), np.uint8 if key in pixels else np.float32)
            for key, shape in group.observation.items()
        }
        choices, acting = group.choices, set(turn.to_act)
        masks = np.ones((len(agents), sum(choices.values())), bool)
        for position, agent in enumerate(agents):
            for key, array in self._seen.get(agent, {}).items():
                observation[key][position][tuple(map(slice, array.shape))] = array
            if TURN in observation:
                observation[TURN][position] = agent in acting
            if not choices or agent not in self._alive:
                continue
            if agent not in acting and (self._simulator.turn_based or not turn.over):
                # With one action allowed, it learns values but no policy. Its last move is that
                # one, so that a Q-function can tell which move a late reward is for.
                last, starts = (
                    self._last_actions.get(agent, {}),
                    accumulate(choices.values(), initial=0),
                )
                masks[position] = False
                masks[
                    position,
                    [at + int(last.get(x, 0)) for x, at in zip(choices, starts, strict=False)],
                ] = True
            elif (
                mask := _mask_in(turn.observations.get(agent), turn.infos.get(agent))
            ) is not None:
                with _about(agent):
                    flags = spaces.read_mask(self._simulator.action_spaces[agent], mask)
                masks[position, self._choices[agent]] = flags
                masking += [group.name] * (group.name not in masking)
        return GroupArrays(
            observation,
            alive=np.array([agent in self._alive for agent in agents]),
            action_mask=masks,
            reward=np.array([_reward(turn.rewards.get(x, 0), x) for x in agents], np.float32),
            terminated=np.array([agent in turn.terminated for agent in agents]),
        )

    def _read_state(self) -> Arrays:
        state = self._simulator.state() if self._with_state else None
        return {} if state is None else spaces.read_state(state)


@contextmanager
def _about(agent: Any) -> Iterator[None]:
    try:
        yield
    except MarltuiError as error:
        raise type(error)(f"{agent}'s {error}") from None


def _reward(given: Any, agent: Any) -> float:
    if type(given) in (float, int):
        return given  # type: ignore[no-any-return]
    with suppress(ValueError, TypeError, RuntimeError):
        if isinstance(number := np.asarray(given).item(), float | int):
            return number
    raise MarltuiError(f"{agent}'s reward is {reprlib.repr(given)}. A reward must be one number.")


def _mask_in(*places: Any) -> Any:
    return next((at[MASK] for at in places if isinstance(at, Mapping) and MASK in at), None)
