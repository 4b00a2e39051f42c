import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, Unbounded
from torchrl.envs import EnvBase, VmasEnv


class Ladder(EnvBase):
    """Three steps. Agent n earns n + 1 a step, and sees its number and the time."""

    def __init__(self):
        super().__init__(batch_size=[])
        info = Composite(rung=Unbounded((3, 1)), shape=[3])
        team = Composite(observation=Unbounded((3, 2)), info=info, shape=[3])
        self.observation_spec = Composite(team=team, state=Unbounded((1,)))
        action = Composite(
            move=Bounded(0, 2, (3, 2)),
            say=Categorical(4, (3, 1)),
            set=MultiCategorical([2, 3], (3, 2)),
            shape=[3],
        )
        self.action_spec = Composite(team=Composite(action=action, shape=[3]))
        self.reward_spec = Composite(team=Composite(reward=Unbounded((3, 1)), shape=[3]))

    def _reset(self, tensordict=None):
        self._time = 0
        return self._observe()

    def _step(self, tensordict):
        assert self.full_action_spec.is_in(tensordict.select(*self.action_keys))
        self._time += 1
        after = self._observe().set(("team", "reward"), torch.arange(1.0, 4)[:, None])
        return after.set("done", torch.tensor([self._time == 3]))

    def _set_seed(self, seed):
        pass

    def _observe(self):
        observation = torch.tensor([[agent, self._time] for agent in range(3)]).float()
        info = TensorDict(rung=observation.sum(-1, keepdim=True), batch_size=[3])
        team = TensorDict(observation=observation, info=info, batch_size=[3])
        return TensorDict(team=team, state=torch.tensor([float(self._time)]))


def batched(num_envs, device):
    return VmasEnv("simple_spread", num_envs=num_envs, device=device, max_steps=3)
