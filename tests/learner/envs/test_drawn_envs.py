"""What marltui stores and reports for an episode is what the library's own loop gives.

An agent's history is a list of its moves: what it saw, what it did, and all that it earned from
then until its next move. With it goes whether the agent ended terminated.
"""

from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from marltui.config.composing.compose import compose
from marltui.learner.data.collection import Collector
from marltui.learner.data.experience import Decision
from marltui.learner.data.inputs import Inputs
from marltui.learner.data.rehearsal import try_out
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.factory import make_env
from tests.games import scripted_games
from tests.support import game


@st.composite
def scripts(draw, joining=True, discrete_views=True):
    names = draw(st.permutations(["red_0", "red_1", "red_2", "blue_3", "blue_4"]))
    script, horizon = [], 0
    for name in names[: draw(st.integers(1, 5))]:
        joins, stays = draw(st.integers(0, horizon * joining)), draw(st.integers(1, 4))
        horizon = max(horizon, joins + stays)
        sees, actions = draw(st.integers(not discrete_views, 3)), draw(st.integers(2, 4))
        part = {"joins": joins, "stays": stays, "sees": sees, "actions": actions}
        script.append({"name": name, "cut": draw(st.booleans()), **part})
    return draw(st.permutations(script))


def numbers(observation):
    return np.eye(7)[observation].tolist() if np.ndim(observation) == 0 else observation.tolist()


def choice(seen, n_actions):
    return int(np.dot(seen, np.arange(1, len(seen) + 1))) % n_actions


class History:
    def __init__(self, script):
        self.actions = {part["name"]: part["actions"] for part in script}
        self.moves, self.returns, self.terminated = defaultdict(list), defaultdict(float), set()

    def move(self, agent, observation):
        seen = numbers(observation)
        self.moves[agent].append([seen, action := choice(seen, self.actions[agent]), 0.0])
        return action

    def earn(self, agent, reward, terminated):
        self.returns[agent] += reward
        if self.moves[agent]:
            self.moves[agent][-1][2] += reward
            self.terminated |= {agent} if terminated else set()

    def summary(self):
        moves = {agent: own for agent, own in self.moves.items() if own}
        return moves, {agent: x for agent, x in self.returns.items() if x}, self.terminated


def parallel_loop(script):
    env, history = scripted_games.Parallel(script), History(script)
    seen, _ = env.reset()
    while env.agents:
        seen, rewards, terminated, *_ = env.step({x: history.move(x, seen[x]) for x in env.agents})
        for agent, reward in rewards.items():
            history.earn(agent, reward, terminated[agent])
    return history, env.time


def turns_loop(script, api):
    env, history = getattr(scripted_games, api)(script), History(script)
    env.reset()
    for agent in env.agent_iter():
        seen, reward, terminated, cut, _ = env.last()
        history.earn(agent, reward, terminated)
        env.step(None if terminated or cut else history.move(agent, seen))
    return history, env.time


def rllib_loop(script, turns):
    env, history = scripted_games.Rllib({"script": script, "turns": turns}), History(script)
    (seen, _), done = env.reset(), set()
    while acting := [agent for agent in seen if agent not in done]:
        seen, rewards, terminated, cut, _ = env.step({x: history.move(x, seen[x]) for x in acting})
        done |= {agent for agent in cut if terminated[agent] or cut[agent]}
        for agent, reward in rewards.items():
            history.earn(agent, reward, terminated[agent])
    return history, env.time


def torchrl_loop(script):
    env, history = scripted_games.in_torchrl(script), History(script)

    def policy(data):
        for agent in history.actions:
            here = data[agent, "mask"].item()
            action = history.move(agent, data[agent, "observation"][0].numpy()) if here else 0
            data[agent, "action"] = torch.tensor([action])
        return data

    data, steps = env.reset(), 0
    while not data["done"]:
        after = env.step(policy(data))
        for agent in (x for x in history.actions if data[x, "mask"].item()):
            own = after["next", agent]
            history.earn(agent, own["reward"].item(), own["terminated"].item())
        data, steps = env.step_mdp(after), steps + 1
    return history, steps


class Scripted:
    """Plays a group by `choice`."""

    device, rnn_state_size, info_in_rows = torch.device("cpu"), 0, []

    def __init__(self, spec, config):
        self.spec, self.inputs = (
            spec,
            Inputs(spec, config, ActionSpace(spec, self.device)),
        )

    def act(self, view, rnn_state, acting):
        seen, own = view.observation["observation"], self.spec.own
        sizes = torch.tensor([own[agent].action["action"].size for agent in self.spec.agents])
        action = (seen @ torch.arange(1.0, seen.shape[-1] + 1)).long() % sizes
        return Decision({"action": action}, action * 0.0, rnn_state), rnn_state


def stored(task, script, steps, workers, **more):
    """The second env's second episode, which follows a reset."""
    config = compose([*task, f"experiment.parallel_collection={workers}"])
    config = config.with_task(kwargs={"script": script, **more})
    with closing(make_env(config, 2, 0, torch.device("cpu"), training=True)) as env:
        collector = Collector(
            env, {name: Scripted(spec, config) for name, spec in env.groups.items()}
        )
        batch = collector.collect(2 * steps, lambda: None)
    assert batch.episodes.times[1][batch.episodes.steps.over[1]].tolist() == [
        steps - 1,
        2 * steps - 1,
    ]

    history = History(script)
    for name, spec in env.groups.items():
        rows, grid = batch.experience[name]
        for place, agent in enumerate(spec.agents):
            for row in (row for row in grid[1, steps:] if rows.live[row, place]):
                if rows.view.observation.get("my_turn", rows.live)[row, place]:
                    seen = rows.view.observation["observation"][row, place].tolist()
                    width = spec.own[agent].observation["observation"][0]
                    assert not any(seen[width:])
                    action = rows.decision.action["action"][row, place].item()
                    history.moves[agent].append([seen[:width], action, 0.0])
                history.earn(agent, rows.reward[row, place].item(), rows.terminated[row, place])
            assert batch.episodes.steps.ended(name)[-1, place] == history.returns[agent]
    return history.summary()


def check(api, script, workers):
    if api == "torchrl":
        history, steps = torchrl_loop(script)
        task, more = ["task=torchrl/custom", game("in_torchrl", "scripted")[1]], {}
    elif api.startswith("rllib"):
        history, steps = rllib_loop(script, turns := api.endswith("turns"))
        task = ["task=rllib/custom", game("Rllib", "scripted")[1], f"task.turn_based={turns}"]
        more = {"turns": turns}
    else:
        history, steps = parallel_loop(script) if api == "Parallel" else turns_loop(script, api)
        task, more = ["task=pettingzoo/custom", game(api, "scripted")[1]], {}
    assert stored(task, script, steps, workers, **more) == history.summary()


PYTHON_APIS = ["Parallel", "InTurns", "rllib", "rllib in turns"]


@pytest.mark.parametrize("api", [*PYTHON_APIS, "OwnExits"])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(script=scripts())
def test_in_this_process(api, script):
    check(api, script, workers=False)


@pytest.mark.parametrize("api", PYTHON_APIS)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(script=scripts().filter(lambda script: len(script) > 2))
def test_in_workers(api, script):
    check(api, script, workers=True)


@pytest.mark.parametrize(("api", "disagree"), [("InTurns", False), ("OwnExits", True)])
def test_rewards_that_last_does_not_give_are_told_of(api, disagree):
    part = {"joins": 0, "stays": 2, "sees": 1, "actions": 2, "cut": False}
    script = [part | {"name": name} for name in ("red_1", "red_2")]
    config = compose(["task=pettingzoo/custom", game(api, "scripted")[1]])
    notices = try_out(config.with_task(kwargs={"script": script}))
    assert ["marltui goes by last()" in x for x in notices] == [True] * disagree


@pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL")
@pytest.mark.parametrize(("workers", "examples"), [(False, 15), (True, 1)])
def test_through_torchrl(workers, examples):
    """Its wrapper takes no agent that joins late."""

    @settings(max_examples=examples, deadline=None, derandomize=True)
    @given(scripts(joining=False, discrete_views=False).filter(lambda script: len(script) > 1))
    def agrees(script):
        check("torchrl", script, workers)

    agrees()
