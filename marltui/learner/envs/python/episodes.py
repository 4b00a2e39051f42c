"""One simulator's episodes, as arrays by group: who is alive, what they see and may do."""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marltui.config.tasks import TaskConfig
from marltui.errors import MarltuiError
from marltui.learner.envs.info import numbers_in, one_number
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python import spaces
from marltui.learner.envs.python.simulator import Simulator, Turn
from marltui.learner.envs.python.spaces import MASK, Arrays
from marltui.learner.envs.spec import AgentSpec, Choice, GroupSpec, make_groups

MOST_EMPTY_EPISODES = 100
TURN = "my_turn"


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


class Episodes:
    """Built with its first episode begun, since only then can a simulator show its state."""

    def __init__(self, task: TaskConfig, continuous: bool, with_state: bool, seed: int) -> None:
        make = pkgutil.resolve_name(f"marltui.learner.envs.{task.family.simulator}")
        self._simulator: Simulator = make(task, continuous, seed)
        simulator = self._simulator
        self._max_steps, self._with_state = task.max_steps, with_state
        self._ids = {str(agent): agent for agent in simulator.action_spaces}
        self._blanks = {
            name: spaces.blank_observation(simulator.observation_spaces[agent])
            | ({TURN: np.zeros(1, np.float32)} if simulator.turn_based else {})
            for name, agent in self._ids.items()
        }
        self._steps = 0
        self._begin(seed)
        self._unplayed = True
        agents = {
            name: AgentSpec(
                {key: array.shape for key, array in self._blanks[name].items()},
                spaces.heads_of(simulator.action_spaces[agent]),
            )
            for name, agent in self._ids.items()
        }
        state = {key: array.shape for key, array in self._state().items()}
        self.groups = make_groups(agents, task.group_map or simulator.default_groups(), state)

    def reset(self) -> Frame:
        if not self._unplayed:
            self._begin(seed=None)
        return self._frame(self._first_turn, over=False)

    def step(self, actions: dict[str, Arrays]) -> Frame:
        chosen = {}
        for name, group in self.groups.items():
            for position, agent in enumerate(self._ids[member] for member in group.agents):
                if agent in self._to_act:
                    heads = {head: values[position] for head, values in actions[name].items()}
                    chosen[agent] = spaces.write_action(self._simulator.action_spaces[agent], heads)
        turn = self._simulator.step(chosen)
        self._steps, self._unplayed = self._steps + 1, False
        over = turn.over or self._steps == self._max_steps
        self._follow(turn, over)
        return self._frame(turn, over)

    def render(self) -> Picture | None:
        return self._simulator.render()

    def close(self) -> None:
        self._simulator.close()

    def _begin(self, seed: int | None) -> None:
        for attempt in range(MOST_EMPTY_EPISODES):
            turn = self._simulator.reset(None if attempt else seed)
            if not turn.over:
                break
        else:
            raise MarltuiError(
                f"The env had no agents after {MOST_EMPTY_EPISODES} resets in a row."
            )
        self._steps, self._first_turn = 0, turn
        self._alive: set[Any] = set()
        self._gone: set[Any] = set()
        self._seen: dict[Any, Any] = {}
        self._follow(turn, over=False)

    def _follow(self, turn: Turn, over: bool) -> None:
        if strangers := set(turn.observations) - set(self._simulator.action_spaces):
            raise MarltuiError(
                f"The env has agents that it didn't declare: {sorted(map(str, strangers))}."
            )
        if unseeing := turn.to_act - set(turn.observations):
            raise MarltuiError(f"The env gave no observation to {sorted(map(str, unseeing))}.")
        # Those whom the episode's end cuts off stay alive in its last view, to be bootstrapped.
        leaving = turn.terminated if over else turn.terminated | turn.truncated
        self._gone = (self._gone | leaving) - turn.to_act
        joining = set(turn.observations) if self._simulator.turn_based else turn.to_act
        self._alive = (self._alive | joining) - self._gone
        self._seen = {agent: self._seen[agent] for agent in self._alive & set(self._seen)}
        self._seen |= turn.observations
        self._to_act = turn.to_act
        if not over and self._alive - self._to_act and not self._simulator.turn_based:
            raise MarltuiError("Some agents wait while others act. Set task.turn_based=true.")

    def _frame(self, turn: Turn, over: bool) -> Frame:
        groups = {name: self._arrays(group, turn) for name, group in self.groups.items()}
        infos = {str(agent): numbers_in(info, one_number) for agent, info in turn.infos.items()}
        return Frame(groups, self._state(), over, {k: x for k, x in infos.items() if x})

    def _arrays(self, group: GroupSpec, turn: Turn) -> GroupArrays:
        agents = [self._ids[name] for name in group.agents]
        blank = self._blanks[group.agents[0]]
        observation = {key: np.zeros((len(agents), *x.shape), x.dtype) for key, x in blank.items()}
        sizes = [head.size for head in group.action.values() if isinstance(head, Choice)]
        masks = np.ones((len(agents), sum(sizes)), bool)
        for position, agent in enumerate(agents):
            if (seen := self._seen.get(agent)) is None:
                continue
            space = self._simulator.observation_spaces[agent]
            for key, array in spaces.read_observation(space, seen).items():
                observation[key][position] = array
            if TURN in observation:
                observation[TURN][position] = agent in turn.to_act
            if TURN in observation and agent not in turn.to_act:
                # With one action allowed, a waiting agent learns values, but no policy.
                masks[position] = False
                masks[position, np.cumsum([0, *sizes])[:-1]] = True
            elif (mask := _mask_in(seen, turn.infos.get(agent))) is not None:
                masks[position] = spaces.read_mask(self._simulator.action_spaces[agent], mask)
        return GroupArrays(
            observation,
            alive=np.array([agent in self._alive for agent in agents]),
            action_mask=masks,
            reward=np.array(
                [np.asarray(turn.rewards.get(a, 0)).item() for a in agents], np.float32
            ),
            terminated=np.array([agent in turn.terminated for agent in agents]),
        )

    def _state(self) -> Arrays:
        if not self._with_state or (state := self._simulator.state()) is None:
            return {}
        array = np.atleast_1d(state)
        is_pixels = array.dtype == np.uint8 and array.ndim == 3
        return {"state": array.astype(np.uint8 if is_pixels else np.float32)}


def _mask_in(*places: Any) -> Any:
    return next((at[MASK] for at in places if isinstance(at, Mapping) and MASK in at), None)
