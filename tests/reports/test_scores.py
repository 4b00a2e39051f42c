"""What a score is taken from, which runs are set side by side, and whether intervals hold."""

import base64
import re

import numpy as np
import pytest

import marltui as api
from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.formatting import number
from marltui.reports import page, paper, statistics
from marltui.reports.comparison import compare
from marltui.runs.state.evaluations import Final
from marltui.runs.state.records import State
from tests.cli.support import marltui, marltui_json
from tests.reports.support import configure, scored_run, seeds
from tests.support import TINY, game, stored_run

NAVIGATION = "task=vmas/navigation"
SEED_LUCK = {
    "normal": lambda generator, size: generator.normal(size=size),
    "skewed": lambda generator, size: generator.lognormal(0, 0.7, size),
    "some fail": lambda generator, size: (
        generator.normal(size=size) - 6 * (generator.random(size) < 0.2)
    ),
}


@pytest.mark.parametrize("luck", SEED_LUCK)
@pytest.mark.parametrize("count", [5, 10])
def test_intervals_cover_the_truth_nine_times_in_ten(luck, count):
    generator, draw = np.random.default_rng(0), SEED_LUCK[luck]
    iqm = statistics.iqm(draw(generator, 10**6))
    chance = (draw(generator, 10**6) + 1 > draw(generator, 10**6)).mean()
    hits = []
    for ours, theirs in draw(generator, (500, 2, count)):
        score = statistics.interquartile_mean([ours], resamples=500)
        beats = statistics.probability_of_improvement([ours + 1], [theirs])
        hits.append([score.low <= iqm <= score.high, beats.low <= chance <= beats.high])
    assert np.mean(hits, 0).min() >= 0.9


def with_final(run, value, frames=200):
    about = {"checkpoint": "0001-i2", "iteration": 2, "frames": frames, "episodes": 200, "std": {}}
    final = Final(metrics={"return/red": value, "return/blue": -value}, **about)
    run.write_progress(run.progress().model_copy(update={"final": final}))
    return run


def test_a_score_weighs_each_iteration_by_its_episodes():
    rows = [{"frames": n, "return/red": n % 2, "episodes": 1 if n % 2 else 9} for n in range(1, 41)]
    configure(run := stored_run("a", rows), compose())
    [standing] = compare([run], smoothing=0.5).results[0].standings
    assert standing.scores == {"a": pytest.approx(0.1)}
    assert standing.curve[20].value == pytest.approx(0.1, abs=0.02)


def test_the_final_evaluation_counts_where_all_have_one_unless_told_otherwise():
    runs = seeds("a", [1, 2])
    with_final(runs[0], 10)
    assert compare(runs).scored_by == "training"
    report = compare([runs[0], with_final(runs[1], 20)])
    assert (report.scored_by, report.results[0].standings[0].iqm.value) == ("final", 15)
    caption = paper.caption(report, None)
    assert "in the final evaluation at 200 frames, over 2 seeds of 200 episodes each" in caption
    for told in ({"frames": 200}, {"evaluations": ["training"]}):
        assert compare(runs, **told).results[0].standings[0].iqm.value == 1.5


def test_a_run_that_failed_early_cuts_no_score_short_and_is_counted():
    runs = [
        *seeds("a", [4, 6]),
        scored_run("early", [0], "seed=2", state=State.FAILED),
        scored_run("never", [], "algorithm=ippo", state=State.FAILED),
    ]
    report = compare(runs)
    [standing] = report.results[0].standings
    assert (standing.iqm.value, standing.seeds, standing.failed) == (5, 2, 1)
    assert report.results[0].failed == {"A": 1, "B": 1}
    caption, _, _, _, mappo, ippo = paper.markdown(report, None).splitlines()
    assert "2 runs failed, and are left out" in caption
    assert mappo.count("(2, 1 failed)") == ippo.count("(0, 1 failed)") == 2
    assert "2, 1 failed" in marltui("compare", *(run.id for run in runs)).stdout


def forked(name, shared, seed):
    own = [(n, 0.0) if n <= shared else (n + seed / 7, float(seed)) for n in range(1, 21)]
    rows = [{"frames": n, "time": t, "return/red": x} for n, (t, x) in enumerate(own, 1)]
    configure(run := stored_run(name, rows), compose([f"seed={seed}"]))
    run.write_manifest(run.manifest().model_copy(update={"parent": "gone"}))
    return run


def test_runs_that_share_history_are_one_sample_as_far_as_they_share_it():
    [late] = compare([forked(f"late{n}", 10, n) for n in range(1, 6)]).results[0].standings
    assert (late.seeds, late.count, late.iqm.value, late.iqm.low) == (1, "5 as 1", 3, None)
    [early] = compare([forked(f"early{n}", 1, n) for n in range(1, 6)]).results[0].standings
    assert early.seeds == 5
    assert early.curve[0].low is None
    assert early.curve[-1].low < 3 < early.curve[-1].high


def test_another_game_has_its_own_column_and_any_key_can_have_one():
    runs = [
        run
        for size, algorithm, score in (
            (2, "mappo", 1),
            (2, "ippo", 2),
            (4, "mappo", 9),
            (4, "ippo", 8),
        )
        for run in seeds(
            f"{algorithm}{size}",
            [score],
            NAVIGATION,
            f"task.n_agents={size}",
            f"algorithm={algorithm}",
        )
    ]
    names = ["mappo=MAPPO", "vmas/navigation=Navigation", "n_agents=2=in pairs"]
    report = compare(runs, "return/red").with_names(names)
    heading, _, mappo, ippo = (
        x.split(" | ")[:3] for x in paper.markdown(report, None).splitlines()[2:]
    )
    assert heading[1:] == ["in pairs", r"n\_agents=4"]
    assert "return/red in training on Navigation at" in paper.caption(report, None)
    assert list(report.panels) == ["Navigation in pairs", "Navigation n_agents=4"]
    assert (mappo, ippo) == (["| MAPPO", "1.00", "**9.00**"], ["| ippo", "**2.00**", "8.00"])

    by = compare(runs[:2], "return/red", by="algorithm")
    assert list(by.panels) == [f"vmas/navigation algorithm={x}" for x in ("mappo", "ippo")]
    with pytest.raises(UsageError, match=r"Did you mean task\.n_agents"):
        compare(runs, by="n_agent")


def test_runs_that_were_given_other_defaults_are_other_variants():
    runs = [scored_run(f"w{width}", [1], f"seed={width}") for width in (8, 128)]
    for run, width in zip(runs, (8, 128), strict=True):
        config = run.launch_config()
        config["model"]["num_cells"], config["tuned"] = [width], [f"model.num_cells=[{width}]"]
        run.write_launch_config(config)
    report = compare(runs)
    assert [report.label(x.name) for x in report.variants] == ["num_cells=[8]", "num_cells=[128]"]


def test_a_page_has_it_all_and_the_users_words_stay_text():
    report = compare([*seeds("a", [1, 2]), *seeds("b", [3, 4], "experiment.lr=0.01")])
    text = page.html(report.with_names(["A=<script>"]), "<b>Ours</b>")
    assert "<script>" not in text
    assert "<h1>&lt;b&gt;Ours&lt;/b&gt;</h1>" in text
    assert all(
        x in text
        for x in ("<b>3.50</b>", "experiment.lr=0.01", "Too few seeds", "experiment.gamma")
    )
    [source] = re.findall(r'(?:src|href)="([^"]*)"', text)
    assert b"lr=0.01</text>" in base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))


def test_a_sweep_ends_with_evaluations_and_is_evaluated_on_other_games():
    small = [*TINY, NAVIGATION, "task.n_agents=2", "experiment.max_n_iters=1"]
    runs = api.sweep(*small, "experiment.final_episodes=auto", "seed=0,1", name="study")
    finals = [run.wait()["final"] for run in runs]
    assert [(x["checkpoint"], x["episodes"]) for x in finals] == [("0001-i1", 200)] * 2
    [standing] = marltui_json("compare", "study")["results"][0]["standings"]
    assert [*standing["scores"].values()] == [x["metrics"]["return/agents"] for x in finals]
    assert "FINAL RETURNS" in marltui("status", "study").stdout

    found = {
        name: marltui_json("eval", "study", f"task.n_agents={size}", "--episodes", 4, "--as", name)
        for name, size in (("three", 3), ("four", 4))
    }
    report = marltui_json("compare", "study", "--eval", "three", "--eval", "four")
    assert {min(x["tasks"]): x["standings"][0]["scores"] for x in report["results"]} == {
        f"vmas/navigation n_agents={size}": {
            x["id"]: x["metrics"]["return/agents"] for x in found[name]
        }
        for name, size in (("three", 3), ("four", 4))
    }
    lines = marltui("eval", "study", "task.n_agents=4", "--episodes", 4).stdout.splitlines()
    assert lines == [
        f"{x['id']} at 0001-i1, over 4 episodes: return/agents "
        f"{number(x['metrics']['return/agents'])} (std {number(x['std']['return/agents'])})"
        for x in found["four"]
    ]
    assert "Did you mean four" in marltui("compare", "study", "--eval", "for", expect=2).stderr


@pytest.mark.parametrize(
    ("setting", "episodes"), [("final_episodes=7", 7), ("evaluation=false", None)]
)
def test_the_final_evaluation_has_the_episodes_asked_for(setting, episodes):
    run = api.launch(*TINY, *game("Game"), "experiment.max_n_iters=1", f"experiment.{setting}")
    final = run.wait()["final"]
    assert (final and (final["episodes"], final["metrics"]["return/agent"])) == (
        episodes and (7, 1)
    )
