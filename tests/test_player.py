"""A player, in envs that are stepped by hand, earns what `eval` does."""

from collections import Counter

import numpy as np
import pytest
import torch
import vmas

from marltui.errors import UsageError
from marltui.learner.jobs.evaluation import score
from marltui.learner.randomness import derive_seed
from marltui.learner.tensors import map_tensors, take
from marltui.policy import load_policy
from tests.games import player_games, torchrl_games
from tests.learner.support import iterate, make_trainer
from tests.reports.support import checkpointed
from tests.support import DUEL, game

GRU = ["model=gru", "model.hidden_size=8"]
MAT = ["algorithm=mat", "algorithm.width=8"]
INPUTS = [f"experiment.{x}=true" for x in ("observe_agent_id", "observe_last_action")]
INPUTS += ["experiment.frame_stack=3", "experiment.normalize_observations=true"]
SAMPLING = "experiment.evaluation_deterministic_actions=false"
UNSHARED = "experiment.share_policy_params=false"
NAVIGATION = ["task=vmas/navigation", "task.n_agents=3"]


def own_game(family, name):
    return [f"task={family}/custom", f"task.env={player_games.__file__}:{name}"]


def trained(*overrides):
    shared = ["experiment.on_policy_output_init_scale=1", "experiment.compile_env=false"]
    trainer = make_trainer(*shared, *overrides)
    iterate(trainer)
    return checkpointed("run", trainer)


def evaluated(run, episodes=1):
    """Each agent's return. Afterwards torch draws as it did in that evaluation."""
    groups = score(str(run.path), run.checkpoints.newest().id, episodes, 0)["groups"]
    torch.manual_seed(derive_seed(0, "acting"))
    return pytest.approx({k: x for each in groups.values() for k, x in each["agents"].items()})


def batched(by_agent):
    return map_tensors(lambda x: np.asarray(x)[None], by_agent)


@pytest.mark.parametrize(
    ("overrides", "settings"),
    [
        ([*NAVIGATION, "model=gnn", UNSHARED], {"n_agents": 3}),
        ([*NAVIGATION, *MAT, SAMPLING], {"n_agents": 3}),
        ([*NAVIGATION, *GRU, *INPUTS, "algorithm=qmix"], {"n_agents": 3}),
        (["task=vmas/simple_tag", "groups.agent.plays=random", *INPUTS], {}),
        (["task=vmas/simple_speaker_listener", "task.group_map={a:[speaker_0,listener_0]}"], {}),
    ],
)
def test_in_vmas(overrides, settings):
    run = trained(*overrides)
    player, expected = load_policy(run.path).player(), evaluated(run, 3)
    task = (config := load_policy(run.path)._config).task
    env = vmas.make_env(
        task.scenario,
        num_envs=3,
        seed=derive_seed(0, "env"),
        continuous_actions=config.continuous_actions,
        dict_spaces=True,
        **task.arguments | settings,
    )
    seen, returns = env.reset(), Counter()
    torch.manual_seed(derive_seed(0, "acting"))
    for _ in range(task.max_steps):
        seen, rewards, *_ = env.step(player.act(seen))
        returns.update({agent: x.mean().item() for agent, x in rewards.items()})
    assert dict(returns) == expected


def play(env, player):
    (seen, _), returns, done = env.reset(seed=0), Counter(), {}
    while not done.get("__all__") and getattr(env, "agents", True):
        actions = player.act(batched({k: x for k, x in seen.items() if not done.get(k)}))
        seen, rewards, done, *_ = env.step(take(actions, 0))
        returns.update({str(agent): x for agent, x in rewards.items()})
    return dict(returns)


@pytest.mark.parametrize(
    ("actions", "overrides"),
    [
        ("discrete", ["algorithm=ippo", SAMPLING]),
        ("discrete", ["algorithm=iql", *GRU, *INPUTS]),
        ("tuple", ["algorithm=ippo", "model=gnn", *INPUTS]),
        ("dict", [*MAT, *GRU]),
        ("multi", ["algorithm=isac", UNSHARED, SAMPLING, "groups.agent.plays=past"]),
    ],
)
def test_with_unequal_agents_that_come_and_go(actions, overrides):
    run = trained(*own_game("pettingzoo", "Motley"), f"task.kwargs.actions={actions}", *overrides)
    player = load_policy(run.path).player()
    for _ in range(2):
        expected = evaluated(run)
        assert play(player_games.Motley(actions), player) == expected
        player.reset()


@pytest.mark.parametrize("more", [[], ["task.turn_based=true", "model=gnn"]])
def test_with_agents_that_wait(more):
    run = trained(*own_game("rllib", "Relay"), "algorithm=ippo", *INPUTS, *(more or GRU))
    assert play(player_games.Relay(), load_policy(run.path).player()) == evaluated(run)


@pytest.mark.parametrize("remembers", [False, True])
def test_with_turns(remembers):
    run = trained(
        *own_game("pettingzoo", "Alternate"), "algorithm=ippo", *[*GRU, *INPUTS] * remembers
    )
    env, player, returns = player_games.Alternate(), load_policy(run.path).player(), Counter()
    env.reset()
    for _ in range(6):
        mover = env.agent_selection
        seen = batched({x: env.observe(x) for x in (env.agents if remembers else [mover])})
        [action] = player.act(seen, to_act=[mover] if remembers else None).values()
        env.step(take(action, 0))
        returns.update(env.rewards)
    assert dict(returns) == evaluated(run)


def test_in_torchrl():
    run = trained(*game("unequal", "torchrl"), "task.max_steps=4", "algorithm=ippo", *GRU)
    player, expected = load_policy(run.path).player(), evaluated(run, 2)
    env, returns = torchrl_games.unequal(2, "cpu"), Counter()
    env.set_seed(derive_seed(0, "env"))
    data, agents = env.reset(), env.group_map["agents"]
    for _ in range(4):
        actions = player.act(dict(zip(agents, data["agents"].unbind(1), strict=True)))
        data["agents", "action"] = torch.stack([actions[x] for x in agents], 1)
        stepped, data = env.step_and_maybe_reset(data)
        rewards = stepped["next", "agents", "reward"].mean(0).flatten().tolist()
        returns.update(dict(zip(agents, rewards, strict=True)))
    assert dict(returns) == expected


def test_a_twins_seat_has_the_learners_policy():
    sides = "task.group_map={red:[agent_0],blue:[agent_1]}"
    run = trained(*game("Cue"), "task.kwargs.actions=box", sides, "groups.blue.plays=past")
    seen = np.float32([[1, 0], [-1, 1]])
    actions = load_policy(run.path).player().act({"agent_0": seen, "agent_1": seen})
    assert actions["agent_0"].tolist() == actions["agent_1"].tolist()


def test_only_the_chosen_episodes_start_afresh_and_a_refused_call_changes_nothing():
    policy = load_policy(trained(*NAVIGATION, *GRU, *INPUTS).path)
    player, seen = policy.player(), dict.fromkeys(policy.agents, torch.ones(2, 18))
    first, second = (player.act(seen)["agent_0"] for _ in range(2))
    assert not first.equal(second)
    for which in ([1], np.array([False, True])):
        player.reset()
        player.act(seen)
        player.reset(which)
        for bad, words in [
            ({"agent_0": torch.ones(18)}, "batch dimension"),
            ({"agent_0": torch.ones(3, 18)}, "remembers 2 episodes"),
            ({"agent_9": torch.ones(2, 18)}, "no agent"),
        ]:
            with pytest.raises(UsageError, match=words):
                player.act(bad)
        assert player.act(seen)["agent_0"].equal(torch.stack([second[0], first[1]]))


def test_an_agent_can_be_gone_from_some_envs():
    policy = load_policy(trained(*NAVIGATION, "model=gnn").path)
    torch.manual_seed(0)
    seen = {agent: torch.randn(2, 18) for agent in policy.agents}
    whole = policy.player().act(seen)["agent_0"]
    without = policy.player().act({k: x for k, x in seen.items() if k != "agent_2"})["agent_0"]
    mixed = policy.player().act(seen, done={"agent_2": [False, True]})["agent_0"]
    assert not whole.allclose(without)
    torch.testing.assert_close(mixed, torch.stack([whole[0], without[1]]))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([*game("Match"), "model=gnn"], "other agents"),
        ([*game("Match"), *MAT], "other agents"),
        ([*game("Match"), *GRU], "earlier steps"),
        ([*game("Match"), "experiment.frame_stack=2"], "earlier steps"),
        ([*game("Match"), "experiment.observe_last_action=true"], "earlier steps"),
        (game("Masked"), "action mask"),
    ],
)
def test_act_refuses_what_it_cant_serve(overrides, words):
    policy = load_policy(trained(*overrides).path)
    with pytest.raises(UsageError, match=rf"{words}.*policy\.player\(\)"):
        policy.act("agent_0", torch.ones(1, 1))
    assert len(policy.outputs("agent_0", torch.ones(5, 1))) == 5


@pytest.mark.parametrize(
    "overrides",
    [
        [*game("Match"), UNSHARED, INPUTS[0], INPUTS[-1]],
        [*game("Match"), "model=gnn", "model.topology=empty", "model.self_loops=true"],
        [*DUEL, *MAT],
    ],
)
def test_act_agrees_with_the_player_where_it_serves(overrides):
    policy = load_policy(
        trained(*overrides, "experiment.evaluation_deterministic_actions=true").path
    )
    seen = {
        agent: torch.linspace(-9, 9, 20)[:, None] * n for n, agent in enumerate(policy.agents, 1)
    }
    for agent, actions in policy.player().act(seen).items():
        assert policy.act(agent, seen[agent]).tolist() == actions.tolist()
