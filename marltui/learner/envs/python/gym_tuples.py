"""Level-Based Foraging and RWARE: Gymnasium envs with a tuple of everything, one for each agent."""

from typing import Any

import gymnasium

from marltui.config.tasks import TaskConfig
from marltui.errors import UsageError
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.grid_pictures import foraging_picture, warehouse_picture
from marltui.learner.envs.python.simulator import Simulator, Turn
from marltui.learner.envs.spec import GroupMap

_PACKAGES = {"lbf": "lbforaging", "rware": "rware"}


class GymTuples(Simulator):
    def __init__(self, task: TaskConfig) -> None:
        arguments = task.arguments
        name = f"{_PACKAGES[task.family]}:{arguments.pop('id')}"
        try:
            env: Any = gymnasium.make(name, disable_env_checker=True, **arguments)
        except gymnasium.error.Error as error:
            raise UsageError(f"task.id is wrong. {error}") from None
        self._env = env.unwrapped
        self._draw = foraging_picture if task.family == "lbf" else warehouse_picture
        self._agents = [f"agent_{n}" for n, _ in enumerate(self._env.action_space)]
        self.observation_spaces = self._by_agent(self._env.observation_space)
        self.action_spaces = self._by_agent(self._env.action_space)

    def reset(self, seed: int | None) -> Turn:
        observations, _ = self._env.reset(seed=seed)
        return Turn(self._by_agent(observations), set(self._agents))

    def step(self, actions: dict[Any, Any]) -> Turn:
        observations, rewards, done, cut, _ = self._env.step([actions[a] for a in self._agents])
        turn = Turn(self._by_agent(observations), set(self._agents), self._by_agent(rewards))
        if cut or (done and self._out_of_time()):
            turn.truncated, turn.to_act = turn.to_act, set()
        elif done:
            turn.terminated, turn.to_act = turn.to_act, set()
        return turn

    def render(self) -> Picture:
        return self._draw(self._env)

    def close(self) -> None:
        self._env.close()

    def default_groups(self) -> GroupMap:
        return {"agents": self._agents}

    def _out_of_time(self) -> bool:
        """Both report their time limit as a termination."""
        env = self._env
        if hasattr(env, "field"):  # Foraging really ends when the food is gone
            return bool(env.field.any())
        return bool(env.max_steps and env._cur_steps >= env.max_steps)

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self._agents, values, strict=True))
