"""One simulator's episodes, as arrays by group: who is alive, what they see and may do."""

import pkgutil
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marltui.config.sections.tasks import task_schema
from marltui.errors import MarltuiError, suggest
from marltui.learner.envs.info import numbers_in, one_number
from marltui.learner.envs.python import spaces
from marltui.learner.envs.python.simulator import Setup, Simulator, Turn, read_reward
from marltui.learner.envs.python.spaces import MASK, Arrays
from marltui.learner.envs.spec import AgentSpec, GroupMap, GroupSpec, Shapes

MOST_EMPTY_EPISODES = 100
TURN = "my_turn"
_NUMBERS = (float, int, np.float32)


class Description(NamedTuple):
    agents: dict[str, AgentSpec]
    groups: GroupMap
    state: Shapes


class GroupArrays(NamedTuple):
    """Arrays are `[envs, agents, ...]`."""

    observation: Arrays
    alive: NDArray[np.bool_]
    action_mask: NDArray[np.bool_]
    reward: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    info: Arrays
    """The numbers in `info`, with NaN where an agent was given none."""


class Frame(NamedTuple):
    """What some envs show after a step. Each env writes its own part."""

    groups: dict[str, GroupArrays]
    state: Arrays
    over: NDArray[np.bool_]
    masking: set[str]
    """The groups that were given an action mask."""
    notices: dict[str, str]
    flags: dict[tuple[str, str], bool]
    """The groups and keys whose `info` was a flag, and whether it belongs to no agent."""


def blank_frame(groups: Mapping[str, GroupSpec], n_envs: int) -> Frame:
    def arrays(group: GroupSpec) -> GroupArrays:
        shape = n_envs, len(group.agents)
        pixels = {key for own in group.own.values() for key in own.pixels}
        return GroupArrays(
            observation={
                key: np.zeros((*shape, *own), np.uint8 if key in pixels else np.float32)
                for key, own in group.observation.items()
            },
            alive=np.zeros(shape, bool),
            action_mask=np.ones((*shape, sum(group.choices.values())), bool),
            reward=np.zeros(shape, np.float32),
            terminated=np.zeros(shape, bool),
            info={},
        )

    by_group = {name: arrays(group) for name, group in groups.items()}
    return Frame(by_group, {}, np.zeros(n_envs, bool), set(), {}, {})


class Episodes:
    """The first episode begins at once, since only then can a simulator show its state.

    Copies of an env may list their agents in different orders, so `arrange` gives them one order.
    """

    def __init__(self, task: dict[str, Any], setup: Setup) -> None:
        self._setup, self._seeds = setup, random.Random(setup.seed)
        self.next_task: dict[str, Any] | None = None
        """The simulator is built anew with these settings, as the next episode begins."""
        self.checks_closely = False
        self._notices: dict[str, str] = {}
        self._unplayed: Turn | None = None
        """The start of the simulator's first episode, until a step has been taken."""
        self._build(task, setup.seed)
        self._ids = {str(agent): agent for agent in self.simulator.action_spaces}
        if len(self._ids) < len(self.simulator.action_spaces):
            raise MarltuiError(
                f"Two of the env's agents are written alike: {[*self.simulator.action_spaces]}."
            )
        self._state_shapes = {key: array.shape for key, array in self._read_state().items()}

    def describe(self) -> Description:
        simulator, agents = self.simulator, {}
        for name, agent in self._ids.items():
            sees, does = simulator.observation_spaces[agent], simulator.action_spaces[agent]
            agents[name] = own = spaces.agent_spec(agent, sees, does)
            if simulator.turn_based or not own.observation:
                own.observation[TURN] = (1,)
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
        # Most spaces are plain, and most of a step's time would go to asking what they are.
        simulator = self.simulator
        self._plain_shapes = {
            x: spaces.plain_shape(simulator.observation_spaces[x]) for x in self._places
        }
        is_plain = not (simulator.turn_based or state) and all(
            groups[name].observation == {"observation": self._plain_shapes[agent]}
            for agent, (name, _) in self._places.items()
        )
        self._plain_turn = list(simulator.action_spaces) if is_plain else None
        """Who acts in a turn that `_write_plain` can take."""
        self._first_actions = {
            x: spaces.first_action(simulator.action_spaces[x]) for x in self._places
        }

    def reset(self, frame: Frame, env: int) -> None:
        if self.next_task is not None:
            self.simulator.close()
            self._build(self.next_task, self._seeds.randrange(2**31))
        turn = self._unplayed or self._begin(seed=None)
        self._steps, self.next_task = 0, None
        self._alive: set[Any] = set()
        self._gone: set[Any] = set()
        self._seen: dict[Any, Arrays] = {}
        self._last_actions: dict[Any, Arrays] = {}
        self._write(turn, False, frame, env)

    def step(self, actions: dict[str, Arrays], frame: Frame, env: int) -> None:
        """`env` is this env's row in the actions and in the frame."""
        chosen = {}
        for agent in self._to_act:
            group, position = self._places[agent]
            self._last_actions[agent] = heads = actions[group]
            if (first := self._first_actions[agent]) is not None:
                chosen[agent] = heads["action"].item(env, position) + first
            else:
                own = {head: values[env, position] for head, values in heads.items()}
                chosen[agent] = spaces.write_action(self.simulator.action_spaces[agent], own)
        turn = self.simulator.step(chosen)
        self._steps, self._unplayed = self._steps + 1, None
        over = turn.over or self._steps == self._max_steps
        if over or not self._write_plain(turn, frame, env):
            self._write(turn, over, frame, env)

    def _build(self, values: dict[str, Any], seed: int) -> None:
        task = task_schema(values["name"]).model_validate(values)
        make = pkgutil.resolve_name(f"marltui.learner.envs.{task.family.simulator}")
        self.simulator: Simulator = make(task, self._setup)
        self._max_steps = task.max_steps
        self._unplayed = self._begin(seed)

    def _begin(self, seed: int | None) -> Turn:
        for attempt in range(MOST_EMPTY_EPISODES):
            if not (turn := self.simulator.reset(None if attempt else seed)).over:
                return turn
        raise MarltuiError(f"The env had no agents after {MOST_EMPTY_EPISODES} resets in a row.")

    def _write_plain(self, turn: Turn, frame: Frame, env: int) -> bool:
        """Most steps: all act again, on plain arrays. For any other, `_write` has to take over."""
        is_odd = turn.terminated or turn.truncated or turn.common_info or self.checks_closely
        rewards, places = turn.rewards, self._places
        if (
            is_odd
            or not turn.to_act == self._to_act == self._plain_turn
            or len(rewards) != len(places)
        ):
            return False
        for agent, (name, position) in places.items():
            seen, reward = turn.observations.get(agent), rewards.get(agent)
            if type(seen) is not np.ndarray or seen.shape != self._plain_shapes[agent]:
                return False
            has_info = (info := turn.infos.get(agent)) is not None and (
                type(info) is not dict or info
            )
            if has_info or seen.dtype.kind != "f" or not isinstance(reward, _NUMBERS):
                return False
            arrays = frame.groups[name]
            arrays.observation["observation"][env, position] = seen
            arrays.reward[env, position], arrays.alive[env, position] = reward, True
            self._seen[agent] = {"observation": seen}
        return True

    def _write(self, turn: Turn, over: bool, frame: Frame, env: int) -> None:
        self._follow(turn, over)
        frame.over[env], acting = over, set(turn.to_act)
        common = numbers_in(turn.common_info, one_number) if turn.common_info else {}
        for agent, (name, position) in self._places.items():
            arrays, at = frame.groups[name], (env, position)
            for key, array in self._seen.get(agent, {}).items():
                if array.shape == (column := arrays.observation[key]).shape[2:]:
                    column[at] = array
                else:
                    column[at][tuple(map(slice, array.shape))] = array
            if TURN in arrays.observation:
                arrays.observation[TURN][at] = agent in acting
            if reward := read_reward(turn.rewards.get(agent, 0), agent):
                arrays.reward[at] = reward
            if agent in turn.terminated:
                arrays.terminated[at] = True
            if isinstance(info := turn.infos.get(agent), Mapping) and info:
                for key, number in numbers_in(info, one_number).items():
                    if key not in arrays.info:
                        arrays.info[key] = np.full_like(arrays.reward, np.nan)
                    arrays.info[key][at] = number
                    if isinstance(number, bool):
                        frame.flags[name, key] = key in common
            if agent in self._alive:
                arrays.alive[at] = True
                if arrays.action_mask.size:
                    self._write_mask(agent, agent in acting, turn, frame, env)
        state = self._read_state()
        if (shapes := {key: array.shape for key, array in state.items()}) != self._state_shapes:
            raise MarltuiError(f"The env's state was {self._state_shapes}, and now is {shapes}.")
        for key, array in state.items():
            if key not in frame.state:
                frame.state[key] = np.zeros((len(frame.over), 1, *array.shape), array.dtype)
            frame.state[key][env] = array
        frame.notices.update(self._notices | turn.notices)

    def _write_mask(self, agent: Any, acts: bool, turn: Turn, frame: Frame, env: int) -> None:
        name, position = self._places[agent]
        masks = frame.groups[name].action_mask
        if not acts and (self.simulator.turn_based or not turn.over):
            # An agent with one allowed action learns values but no policy. That action is its
            # last move, so that a Q-function can tell which move a late reward is for.
            last, start = self._last_actions.get(agent), 0
            masks[env, position] = False
            for head, size in self._groups[name].choices.items():
                masks[env, position, start + (last[head][env, position] if last else 0)] = True
                start += size
        elif (mask := mask_in(turn.observations.get(agent), turn.infos.get(agent))) is not None:
            with spaces.about(agent):
                flags = spaces.read_mask(self.simulator.action_spaces[agent], mask)
            masks[env, position, self._choices[agent]] = flags
            frame.masking.add(name)

    def _follow(self, turn: Turn, over: bool) -> None:
        for role, agents in (("has act", turn.to_act), ("gave a reward to", turn.rewards)):
            for agent in agents:
                if agent not in self._places:
                    raise MarltuiError(
                        f"The env {role} {agent!r}, an agent that it didn't declare in "
                        f"possible_agents. {suggest(agent, map(repr, self._places))}"
                    )
        # Agents that the episode's end cuts off stay alive in its last view, to be bootstrapped.
        leaving = turn.terminated if over else turn.terminated | turn.truncated
        self._to_act, self._gone = turn.to_act, (self._gone | leaving).difference(turn.to_act)
        self._alive = self._alive.union(turn.to_act, turn.present) - self._gone
        for agent in self._seen.keys() - self._alive:
            del self._seen[agent]
        acting = set(turn.to_act)
        for agent in self._places:
            if (given := turn.observations.get(agent)) is not None:
                self._see(agent, given, must_fit=agent in acting or not turn.present)
            elif agent in acting:
                space = self.simulator.observation_spaces[agent]
                raise MarltuiError(
                    f"The env gave no observation to {agent}, whose space says {space}."
                )
        if not (over or self.simulator.turn_based) and (waiting := self._alive - acting):
            self._notices["waiting"] = (
                f"{min(map(str, waiting))} waits while others act, and is shown its last "
                "observation. With task.turn_based=true, agents also see whether it is their turn."
            )

    def _see(self, agent: Any, given: Any, must_fit: bool) -> None:
        """What an agent that waits is shown isn't part of PettingZoo's contract."""
        is_plain = type(given) is np.ndarray and given.shape == self._plain_shapes[agent]
        if is_plain and given.dtype.kind == "f" and not self.checks_closely:
            self._seen[agent] = {"observation": given}
            return
        space = self.simulator.observation_spaces[agent]
        given = spaces.without_mask(space, given)
        try:
            with spaces.about(agent):
                self._seen[agent] = spaces.read_observation(space, given)
        except MarltuiError:
            if must_fit:
                raise
            return
        for fault in spaces.out_of_bounds(space, given) if self.checks_closely else ():
            self._notices.setdefault("bounds", f"{agent}'s {fault}. It is used as it is.")

    def _read_state(self) -> Arrays:
        state = self.simulator.state() if self._setup.with_state else None
        return {} if state is None else spaces.read_state(state)


def mask_in(*places: Any) -> Any:
    for place in places:
        if type(place) is not np.ndarray and isinstance(place, Mapping) and MASK in place:
            return place[MASK]
    return None
