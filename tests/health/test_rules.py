"""Each rule on both sides of its line, from histories that are written out here."""

import math

import pytest

from marltui.config.composing.compose import compose
from marltui.health.doctor import GROUP_RULES, RUN_RULES, diagnose
from marltui.health.history import History
from marltui.runs.history.metrics import MetricReader
from marltui.runs.run import Run
from tests.cli.support import marltui, marltui_json
from tests.support import stored_run

AGENTS = ["red_0", "red_1", "red_2"]
FLAT = {"return/red": 1.0, "return_std/red": 1.0, "episodes": 100}


def rising(n):
    return {"return/red": 1.0 + n}


def findings(tmp_path, row, n_iterations=10, overrides=()):
    """`row` is a mapping, or gives one for each iteration from 0."""
    history = History({})
    for n in range(n_iterations):
        history.add(n + 1, {"frames": 3000 * (n + 1)} | FLAT | (row(n) if callable(row) else row))
    config = compose(["tuned=false", *overrides]).plain()
    return diagnose(Run(tmp_path / "otter"), config, history, {"red": AGENTS})


def layer(name, **statistics):
    return {f"layer/red/{name}/{key}": value for key, value in statistics.items()}


def ppo(**values):
    usual = {"first_ratio": 1, "first_ratio_error": 0, "log_prob": -1, "expected_log_prob": -1}
    usual |= {"kl": 0.01, "clip_fraction": 0.1}
    return {f"ppo/red/{key}": value for key, value in (usual | values).items()}


def rewards(low, high):
    return {"reward/red/min": low, "reward/red/max": high}


def scale(size):
    return {f"input/red/pos/{k}": x for k, x in (("scale", size), ("min", 0), ("max", 2 * size))}


def agents(*gains):
    return lambda n: {f"return/red/{a}": gain * n for a, gain in zip(AGENTS, gains, strict=True)}


SICK_AND_SOUND = {
    "cut_off": (
        {"grad_norm/red": 1} | layer("policy.encoder.0", grad_norm=0),
        {"grad_norm/red": 1} | layer("policy.encoder.0", grad_norm=1e-12),
    ),
    "not_optimized": (layer("policy.extra", unregistered=64), layer("policy.extra", frozen=64)),
    "saturated": (layer("policy.head.0", saturated=0.8), layer("policy.head.0", saturated=0.5)),
    "dead_units": (layer("critic.mlp.0", dead=0.95), layer("critic.mlp.0", dead=0.6)),
    "still_weights": (
        layer("policy.mlp.0", update_ratio=1e-6),
        layer("policy.mlp.0", update_ratio=1e-3),
    ),
    "log_probs": (ppo(log_prob=-201), ppo(log_prob=-1.5)),
    "large_steps": (ppo(kl=3), lambda n: ppo(kl=3) | rising(n)),
    "entropy_collapse": ({"randomness/red": 0.01}, lambda n: {"randomness/red": 0.01} | rising(n)),
    "blind_critic": (ppo(explained_variance=-0.01), ppo(explained_variance=0.1)),
    "runaway_q": (
        rewards(-2, 1) | {"target_size/red": 100, "q_size/red": 100},
        rewards(-2, 1) | {"target_size/red": 20, "q_size/red": 20},
    ),
    "constant_reward": (rewards(0, 0) | {"return_std/red": 0}, rewards(1, 1)),
    "unscaled_input": (scale(500), scale(5)),
    "agent_behind": (agents(1, 1, 0), agents(1, 1, 0.6)),
    "memory_growth": (
        lambda n: {"memory/rss": 1e9 + 1e7 * n},
        lambda n: {"memory/rss": 1e9 + 1e7 * n, "memory/replay": 1e7 * n},
    ),
    "non_finite": (
        {"non_finite/red/reward/red_1": 1},
        lambda n: {} if n else {"non_finite/red/reward/red_1": 1},
    ),
}


def alarms(found):
    return [each.rule for each in found if each.severity != "info"]


def test_every_rule_is_covered():
    rules = {rule.__name__ for rule in (*GROUP_RULES, *RUN_RULES)}
    on_real_runs = {"split", "merge"}  # in learner/sharing/test_agreement.py
    on_returns = {"no_episodes", "not_learning", "fallen_return", "flat_score"}
    assert rules == {*SICK_AND_SOUND, *on_real_runs, *on_returns}


@pytest.mark.parametrize("rule", SICK_AND_SOUND)
def test_a_rule_tells_sick_from_sound(tmp_path, rule):
    sick, sound = SICK_AND_SOUND[rule]
    [finding] = findings(tmp_path, sick, 12)
    assert alarms([finding]) == [rule]
    assert finding.group == (None if rule == "memory_growth" else "red")
    assert finding.evidence
    assert alarms(findings(tmp_path, sound, 12)) == []


def test_shaping_is_something_to_learn_from(tmp_path):
    unpaid = rewards(0, 0) | {"return_std/red": 0, "target_size/red": 20, "q_size/red": 20}
    assert {x.rule for x in findings(tmp_path, unpaid)} == {"constant_reward", "runaway_q"}
    assert findings(tmp_path, unpaid | {"reward/red/shaping": 3}) == []


def test_a_lone_agents_attention_needs_no_gradient(tmp_path):
    history, config = History({}), compose([]).plain()
    for n in range(1, 5):
        history.add(n, {"grad_norm/red": 1} | layer("policy.blocks.0.attention.key", grad_norm=0))
    found = (diagnose(Run(tmp_path), config, history, {"red": AGENTS[:n]}) for n in (1, 2))
    assert [len(x) for x in found] == [0, 1]


def test_a_run_that_has_just_started_has_no_findings(tmp_path):
    assert findings(tmp_path, {}, 0) == []


def test_a_finding_needs_three_iterations_and_clears_with_one(tmp_path):
    def row(n):
        return layer("policy.head.0", saturated=0.9 if n < 3 else 0.1)

    assert [alarms(findings(tmp_path, row, n)) for n in (2, 3, 4)] == [[], ["saturated"], []]


def test_a_group_that_is_frozen_has_no_stale_findings(tmp_path):
    assert findings(tmp_path, lambda n: layer("policy.mlp.0", dead=1) if n < 9 else {}) == []


def test_a_cause_hides_its_effects_in_its_own_module_only(tmp_path):
    row = {"grad_norm/red": 1} | layer("policy.mlp.0", dead=1, grad_norm=0, update_ratio=0)
    found = findings(tmp_path, row | layer("critic.mlp.0", update_ratio=0))
    assert [(each.rule, each.subject) for each in found] == [
        ("dead_units", "policy.mlp.0"),
        ("still_weights", "critic.mlp.0"),
    ]


def test_nan_raises_no_rule_of_its_own(tmp_path):
    keys = [
        key for sick, _ in SICK_AND_SOUND.values() for key in (sick(1) if callable(sick) else sick)
    ]
    row = dict.fromkeys((key for key in keys if not key.startswith("non_finite")), math.nan)
    assert findings(tmp_path, row) == []


def test_a_slow_leak_shows_through_the_noise(tmp_path):
    def row(n):
        return {"memory/rss": 1e9 + 1e6 * n + 3e7 * (n % 3)}

    assert alarms(findings(tmp_path, row, 30)) == []
    assert alarms(findings(tmp_path, row, 70)) == ["memory_growth"]


def test_replay_on_disk_that_outgrows_the_memory_is_no_leak(tmp_path):
    assert findings(tmp_path, {"memory/rss": 8e9, "memory/replay": 40e9}) == []


@pytest.mark.parametrize(
    ("limit", "n_iterations", "severities"),
    [("null", 2, []), ("null", 20, ["info"]), ("null", 100, ["warning"]), (9000, 100, ["info"])],
)
def test_episodes_that_never_end(tmp_path, limit, n_iterations, severities):
    history = History({})
    for n in range(1, n_iterations + 1):
        history.add(n, {"frames": 3000 * n})
    config = compose([f"task.max_steps={limit}"]).plain()
    found = diagnose(Run(tmp_path), config, history, {"red": AGENTS})
    assert [(each.rule, each.severity) for each in found] == [
        ("no_episodes", s) for s in severities
    ]
    assert not any("task." in each.fix for each in found)


@pytest.mark.parametrize(
    "rule", ["cut_off", "saturated", "dead_units", "runaway_q", "unscaled_input"]
)
def test_a_run_that_does_well_gets_no_warning_about_its_internals(tmp_path, rule):
    found = findings(tmp_path, lambda n: SICK_AND_SOUND[rule][0] | rising(n))
    assert [(each.rule, each.severity) for each in found] == [(rule, "info")]


def of_returns(tmp_path, level, n_iterations, more=lambda n: {}):
    def row(n):
        return {"return/red": level(n) + n % 2 / 10, "grad_norm/red": 1} | more(n)

    return findings(tmp_path, row, n_iterations, ["tuned=false", "experiment.max_n_frames=3e5"])


def test_a_run_is_no_better_than_random_only_after_a_fair_budget(tmp_path):
    assert of_returns(tmp_path, lambda n: 1, 44) == []
    [finding] = of_returns(tmp_path, lambda n: 1, 46, lambda n: {"episode_length": 100})
    assert (
        finding.message == "After 138,000 frames its return is 1.06, and its first episodes gave 1."
    )
    assert finding.fix.startswith("With γ at 0.9, it looks only 10 steps ahead. Try:")
    assert finding.fix.endswith("config.yaml experiment.gamma=0.99")
    assert of_returns(tmp_path, lambda n: 1 + n / 20, 46) == []


def test_the_automatic_horizon_isnt_named_as_the_cause(tmp_path):
    row = {"grad_norm/red": 1, "episode_length": 100, "gamma/red": 0.95}
    given = ["experiment.gamma=auto", "experiment.normalize_observations=true"]
    [finding] = findings(tmp_path, row, 46, [*given, "experiment.max_n_frames=3e5"])
    assert finding.fix.startswith("It may need more frames, more exploration or a higher γ.")


def test_still_weights_are_given_with_the_rate_after_its_decay(tmp_path):
    row = layer("policy.mlp.0", update_ratio=1e-6) | {"anneal/red/lr_decay": 0.25}
    [finding] = findings(tmp_path, row, overrides=["experiment.lr=0.008"])
    assert finding.message.endswith("at a learning rate of 0.002.")


@pytest.mark.parametrize(
    ("random", "level", "rules"),
    [
        (-5, lambda n: 1, []),
        (0.5, lambda n: 1, ["not_learning"]),  # ten episodes can't tell these apart
        (-5, lambda n: 1 if n < 30 else -3, ["fallen_return"]),
    ],
)
def test_a_warm_start_is_judged_against_a_random_policy(tmp_path, random, level, rules):
    found = of_returns(
        tmp_path, level, 46, lambda n: {} if n else {"eval_random_return/red": random}
    )
    assert alarms(found) == rules


@pytest.mark.parametrize("key", ["init_from", "groups.red.init_from"])
def test_a_warm_start_isnt_taken_for_an_untrained_policy(tmp_path, key):
    row = {"return/red": 1, "grad_norm/red": 1, "randomness/red": 0.001}
    given = ["experiment.evaluation=false", "experiment.max_n_frames=3e5"]
    assert set(alarms(findings(tmp_path, row, 46, given))) == {"not_learning", "entropy_collapse"}
    assert alarms(findings(tmp_path, row, 46, [*given, f"{key}=source"])) == []


def test_the_first_few_episodes_dont_stand_for_a_random_policy(tmp_path):
    found = of_returns(
        tmp_path, lambda n: 1 if n else -9, 46, lambda n: {"episodes": 100 if n else 1}
    )
    assert alarms(found) == ["not_learning"]


@pytest.mark.parametrize(("sign", "rules"), [(1, ["not_learning"]), (-1, [])])
def test_a_group_that_has_an_opponent_isnt_judged_by_its_return(tmp_path, sign, rules):
    assert (
        alarms(of_returns(tmp_path, lambda n: 1, 46, lambda n: {"return/blue": sign * (n % 2)}))
        == rules
    )


@pytest.mark.parametrize(
    ("last", "rules"), [(7, []), (3, ["fallen_return"]), (0, ["fallen_return"])]
)
def test_a_return_that_has_lost_half_of_its_gain(tmp_path, last, rules):
    assert alarms(of_returns(tmp_path, lambda n: min(n, 10) if n < 30 else last, 45)) == rules


@pytest.mark.parametrize(
    ("key", "given", "score", "flat"),
    [
        ("final_info/red/success", [], lambda n: 0.1, True),
        ("final_info/red/success", [], lambda n: 0.1 + n / 100, False),
        ("final_info/red/success", [], lambda n: 0.6 if n else 0.1, False),
        ("final_info/red/success", [], lambda n: 0.95, False),
        ("final_info/red/depth", [], lambda n: 3, False),
        ("final_info/red/depth", ["experiment.score=eval_final_info/red/depth"], lambda n: 3, True),
        ("info/red/cost", ["experiment.score=info/red/cost"], lambda n: 9 - n / 9, True),
        (
            "info/red/cost",
            ["experiment.score=info/red/cost", "experiment.score_mode=min"],
            lambda n: 9 - n / 9,
            False,
        ),
    ],
)
def test_a_score_is_judged_while_the_return_rises(tmp_path, key, given, score, flat):
    def row(n):
        return {"return/red": n, "grad_norm/red": 1, key: score(n) + n % 2 / 50}

    given = ["experiment.max_n_frames=3e5", *given]
    assert findings(tmp_path, row, 44, given) == []
    assert alarms(findings(tmp_path, row, 46, given)) == ["flat_score"] * flat


def test_iterations_with_one_lucky_episode_make_no_best_to_fall_from():
    def row(level, episodes):
        return FLAT | {"return/red": level, "episodes": episodes, "grad_norm/red": 1}

    lucky = [row(3, 100), row(30, 1)] * 5
    run = stored_run("lucky", rows := [*[row(1, 100)] * 5, *lucky, *[row(3, 100)] * 5])
    assert marltui_json("doctor", "lucky")["findings"] == []

    live, stored = History({}), History(MetricReader(run.metrics_path).read())
    for iteration, each in enumerate(rows, 1):
        live.add(iteration, each)
    assert live.tracks["return/red"] == stored.tracks["return/red"]
    assert stored.tracks["return/red"].best_level == pytest.approx((2 * 300 + 3 * 30) / 203)


def test_a_plateau_alone_is_no_reason_to_split(tmp_path):
    measures = {"sharing/red/conflict": 0, "sharing/red/crowding": 0}
    assert findings(tmp_path, lambda n: measures | {"return/red": 5 * (n > 2)}, 25) == []


def test_the_fix_for_a_fall_is_a_rollback_to_the_best_checkpoint():
    levels = [*range(10), *[10] * 5, *[1] * 5]
    run = stored_run("fell", [FLAT | {"return/red": x, "grad_norm/red": 1} for x in levels])
    for iteration, level in ((5, 4), (14, 10), (20, 1)):
        about = {"iteration": iteration, "frames": 0, "reason": "interval", "metrics_segment": 1}
        run.checkpoints.add(lambda _: None, returns={"red": level}, **about)
    [finding] = marltui_json("doctor", "fell")["findings"]
    assert finding["message"] == "Its return has fallen from 10 to 1."
    assert "marltui rollback fell --to 0002-i14 && marltui set fell" in finding["fix"]


def test_a_fix_is_written_for_the_place_that_holds_for_the_group(tmp_path):
    overrides = [
        "groups.red.model=cnn",
        "groups.red.model.guard_encoder=false",
        "groups.red.lr=0.1",
    ]
    row = layer("policy.head.0", saturated=0.9) | ppo(kl=2)
    guard, steps = (each.fix for each in findings(tmp_path, row, overrides=overrides))
    assert guard.endswith("otter/config.yaml groups.red.model.guard_encoder=true")
    assert steps.endswith("marltui set otter experiment.lr=0.01 --group red")


def test_the_doctor_reads_a_run_that_has_ended():
    stored_run("sick", [FLAT | layer("policy.head.0", saturated=0.96)] * 100)
    stored_run("sound", [FLAT] * 3)
    [finding] = marltui_json("doctor", "sick")["findings"]
    assert (finding["rule"], finding["severity"], finding["group"]) == (
        "saturated",
        "warning",
        "red",
    )
    assert finding["evidence"] == {"layer/red/policy.head.0/saturated": 0.96}
    assert "saturated, red policy.head.0\n  96% of its" in marltui("doctor", "sick").stdout
    assert "No findings" in marltui("doctor", "sound").stdout


def test_a_fix_that_is_a_command_can_be_tried_on_forks(tmp_path):
    [finding] = findings(tmp_path, ppo(kl=9))
    assert finding.change == ["groups.red.lr=0.0001"]
