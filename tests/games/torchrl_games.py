import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, Unbounded
from torchrl.envs import (
    CatFrames,
    Compose,
    EnvBase,
    ObservationNorm,
    PettingZooWrapper,
    RewardSum,
    StepCounter,
    TransformedEnv,
    VecNorm,
    VecNormV2,
    VmasEnv,
)
from torchrl.envs.utils import MarlGroupMapType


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


def transformed(num_envs, device):
    seen, env = ("agents", "observation"), VmasEnv("dropout", num_envs=num_envs, device=device)
    total = RewardSum([env.reward_key], [("agents", "episode_reward")])
    return TransformedEnv(env, Compose(StepCounter(3), total, CatFrames(2, -1, [seen])))


def normalised(kind):
    seen = [("team", "observation")]
    makers = {
        "running": lambda: VecNormV2(seen, decay=0.99),
        "old": lambda: VecNorm(seen),
        "random": lambda: ObservationNorm(torch.rand(2), torch.ones(2), seen),
    }
    return TransformedEnv(Ladder(), makers[kind]())


def unequal(num_envs, device):
    one = MarlGroupMapType.ALL_IN_ONE_GROUP
    return VmasEnv("simple_tag", num_envs=num_envs, device=device, group_map=one)


def turns(good):
    from tests.games.odd_games import LatePay

    return PettingZooWrapper(LatePay(good), use_mask=True, categorical_actions=True)


class Summit(Ladder):
    """The root says that the episode has terminated, and the group's own flags don't."""

    def __init__(self):
        super().__init__()
        flag = Categorical(2, (1,), dtype=torch.bool)
        own = Composite(done=flag.expand(3, 1), terminated=flag.expand(3, 1), shape=[3])
        self.done_spec = Composite(done=flag, terminated=flag, team=own)

    def _step(self, tensordict):
        after = super()._step(tensordict)
        own = torch.zeros(3, 1, dtype=torch.bool)
        return after.update({"terminated": after["done"], "team": {"done": own, "terminated": own}})


class Uneven(EnvBase):
    """Agent n sees and does n + 1 numbers, and earns how many it did."""

    def __init__(self, num_envs):
        super().__init__(batch_size=[num_envs])

        def team(**make):
            each = [{k: spec((num_envs, n)) for k, spec in make.items()} for n in (1, 2)]
            stacked = torch.stack([Composite(own, shape=[num_envs]) for own in each], 1)
            return Composite(team=stacked, shape=[num_envs])

        self.observation_spec = team(observation=Unbounded)
        self.action_spec = team(action=lambda shape: Bounded(-1, 1, shape))
        self.reward_spec = team(reward=lambda shape: Unbounded((num_envs, 1)))

    def _reset(self, tensordict=None):
        return self.observation_spec.zero()

    def _step(self, tensordict):
        after = self.observation_spec.zero().update(self.full_done_spec.zero())
        for own, did in zip(after["team"].unbind(1), tensordict["team"].unbind(1), strict=True):
            own["reward"] = torch.ones_like(did["action"]).sum(-1, keepdim=True)
        return after

    def _set_seed(self, seed):
        pass
