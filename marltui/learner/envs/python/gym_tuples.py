"""Level-Based Foraging and RWARE: Gymnasium envs with a tuple of everything, one for each agent."""

from abc import abstractmethod
from typing import Any

import gymnasium

from marltui.config.tasks import TaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.grid_pictures import foraging_picture, warehouse_picture
from marltui.learner.envs.python.simulator import Identity, Simulator, Turn
from marltui.learner.envs.spec import GroupMap


class GymTuples(Simulator):
    package: str

    def __init__(self, task: TaskConfig, continuous: bool, identity: Identity) -> None:
        arguments = task.arguments
        name = f"{self.package}:{arguments.pop('id')}"
        try:
            env: Any = gymnasium.make(name, disable_env_checker=True, **arguments)
        except gymnasium.error.Error as error:
            raise UsageError(f"task.id is wrong. {error}") from None
        self._env = env.unwrapped  # the wrappers take a list of rewards for a mistake
        self._most_steps, self._steps = env.spec.max_episode_steps, 0
        self._agents = [f"agent_{n}" for n, _ in enumerate(self._env.action_space)]
        self.observation_spaces = self._by_agent(self._env.observation_space)
        self.action_spaces = self._by_agent(self._env.action_space)

    def reset(self, seed: int | None) -> Turn:
        observations, _ = self._env.reset(seed=seed)
        self._steps = 0
        return Turn(self._by_agent(observations), self._agents)

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, done, cut, info = self._env.step([actions[a] for a in self._agents])
        turn = Turn(self._by_agent(observations), self._agents, self._by_agent(rewards))
        turn.infos = dict.fromkeys(self._agents, info)
        self._steps += 1
        if done and not (cut or self._out_of_time()):
            turn.terminated, turn.to_act = set(self._agents), []
        elif done or cut or self._steps == self._most_steps:
            turn.truncated, turn.to_act = set(self._agents), []
        return turn

    def close(self) -> None:
        self._env.close()

    def default_groups(self) -> GroupMap:
        return {"agents": self._agents}

    @abstractmethod
    def _out_of_time(self) -> bool:
        """Both report their time limit as a termination."""

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self._agents, values, strict=True))


class Foraging(GymTuples):
    package = "lbforaging"

    def render(self) -> Picture:
        return foraging_picture(self._env)

    def _out_of_time(self) -> bool:
        return bool(self._env.field.any())  # it really ends when the food is gone


class Warehouse(GymTuples):
    package = "rware"

    def render(self) -> Picture:
        return warehouse_picture(self._env)

    def _out_of_time(self) -> bool:
        return bool(self._env.max_steps and self._env._cur_steps >= self._env.max_steps)
