"""The game of `roster_games` in TorchRL, with its masks set on its action spec."""

from functools import partial

import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, OneHot, Unbounded
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv, StepCounter, TransformedEnv

from tests.games.roster_games import Rules


class InSpec(EnvBase):
    def __init__(self, form, one_hot=False, flat_reward=False):
        super().__init__()
        self.rules, self.one_hot, self.flat_reward = Rules(form), one_hot, flat_reward
        n, self.most = self.rules.n_agents, max(form["actions"])
        crew = Composite(observation=Unbounded((n, 2)), shape=(n,))
        self.observation_spec = Composite(crew=crew, state=Unbounded((3,)))
        action = OneHot(self.most, (n, self.most)) if one_hot else Categorical(self.most, (n,))
        self.action_spec = Composite(crew=Composite(action=action, shape=(n,)))
        self.reward_spec = Composite(crew=Composite(reward=Unbounded((n, 1)), shape=(n,)))

    def _set_seed(self, seed):
        pass

    def _reset(self, tensordict):
        self.rules.time = 0
        return self.view(False, False)

    def _step(self, tensordict):
        action = tensordict["crew", "action"]
        rewards, done, cut = self.rules.advance(action.int().argmax(-1) if self.one_hot else action)
        reward = torch.tensor(rewards)
        return self.view(done, cut).set(
            ("crew", "reward"), reward if self.flat_reward else reward[:, None]
        )

    def view(self, done, cut):
        rules = self.rules
        each = [[*rules.allowed(n), *[0] * self.most][: self.most] for n in range(rules.n_agents)]
        mask = torch.tensor(each).bool()
        self.full_action_spec["crew", "action"].update_mask(None if mask.all() else mask)
        seen = torch.stack([*map(torch.from_numpy, rules.get_obs())])
        return TensorDict(
            crew=TensorDict(observation=seen, batch_size=[rules.n_agents]),
            state=torch.from_numpy(rules.get_state()),
            done=torch.tensor([done or cut]),
            terminated=torch.tensor([done]),
        )


def transformed(**settings):
    return TransformedEnv(InSpec(**settings), StepCounter())


def serial(num_envs, **settings):
    return SerialEnv(num_envs, partial(InSpec, **settings))


def parallel(num_envs, **settings):
    return ParallelEnv(num_envs, partial(InSpec, **settings), mp_start_method="fork")


class PaysInStep(InSpec):
    """A batch of copies never calls this, and a rollout of one does."""

    def step(self, tensordict):
        stepped = super().step(tensordict)
        stepped["next", "crew", "reward"] += 1
        return stepped
