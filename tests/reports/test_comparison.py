import csv
import io
import math

import pytest
from PIL import Image

from marltui.config.commands import Freeze, Resume, Set
from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.reports.comparison import compare
from marltui.runs.history.metrics import MetricReader
from marltui.runs.state.changes import Change
from marltui.runs.state.records import State
from tests.cli.support import marltui, marltui_json
from tests.launchers.support import queued_sweep
from tests.reports.support import configure, scored_run, scored_sweep, seeds
from tests.support import stored_run


def labels(runs):
    return {variant.label: variant.runs for variant in compare(runs).variants}


def test_runs_are_grouped_by_what_changes_their_learning_and_by_nothing_else():
    incidental = ["seed=1", "experiment.threads=2", "experiment.loggers=[csv]"]
    runs = [
        scored_run("a", [1]),
        scored_run("b", [1], *incidental, "experiment.checkpoint_interval=7"),
        scored_run("c", [1], "algorithm.entropy_coef=0.1"),
        scored_run("d", [1], "algorithm=iql"),
        scored_run("e", [1], "groups.red.lr=0.5"),
        older := scored_run("f", [1]),
    ]
    config = older.launch_config()
    del config["experiment"]["distill_steps"]
    older.write_launch_config(config)
    assert labels(runs) == {
        "algorithm=mappo": ["a", "b", "f"],
        "algorithm=mappo algorithm.entropy_coef=0.1": ["c"],
        "algorithm=iql": ["d"],
        "algorithm=mappo groups.red.lr=0.5": ["e"],
    }


def test_between_a_groups_algorithms_or_a_layers_models_only_their_names_tell():
    runs = [scored_run(name, [1], f"groups.red.algorithm={name}") for name in ("ippo", "isac")]
    assert list(labels(runs)) == ["groups.red.algorithm=ippo", "groups.red.algorithm=isac"]
    row = ["model=sequence", "model.layers.l1=mlp", "model.intermediate_sizes=[8]"]
    runs = [scored_run(name, [1], *row, f"model.layers.l2={name}") for name in ("mlp", "gru")]
    assert list(labels(runs)) == ["model.layers.l2=mlp", "model.layers.l2=gru"]


def test_a_sweep_is_compared_by_its_name_without_the_runs_that_wait():
    scored_sweep("study", (["algorithm=mappo"], [1, 3]), (["algorithm=ippo"], [4, 6]))
    scored_run("study-9", [0, 100])  # only looks like one of them
    with queued_sweep("later") as (_, waiting):
        report = marltui_json("compare", "study", "later")
        with pytest.raises(UsageError, match="has finished an iteration yet"):
            compare(waiting)
    assert [x["scores"] for x in report["results"][0]["standings"]] == [
        {"study-2": 4, "study-3": 6},
        {"study-0": 1, "study-1": 3},
    ]
    assert report["notes"][0] == "Left out, yet to train: later-0, later-1, later-2."


def test_a_run_that_was_steered_is_not_pooled_with_those_that_werent():
    steered = {
        "longer": [Resume(overrides=["experiment.max_n_iters=9"])],
        "watched": [Set(values={"experiment.evaluation_interval": 5})],
        "frozen": [Freeze(group="red"), Resume(overrides=["seed=2", "experiment.lr=0.1"])],
    }
    runs = [scored_run(name, [1]) for name in steered]
    for run, commands in zip(runs, steered.values(), strict=True):
        changes = [Change(iteration=1, command=command) for command in commands]
        run.write_progress(run.progress().model_copy(update={"changes": changes}))
    assert labels(runs) == {
        "as launched": ["longer", "watched"],
        "changes=freeze red at 1, experiment.lr=0.1 at 1": ["frozen"],
    }


def steered(name, *changes):
    run = scored_run(name, [1, 2, 3])
    run.write_progress(run.progress().model_copy(update={"changes": list(changes)}))
    return run


def test_a_label_leaves_out_the_changes_that_all_runs_began_with():
    first, then = Change(iteration=1, command=Freeze(group="red")), Set(values={"experiment.lr": 1})
    runs = [steered("a", first), steered("b", first, Change(iteration=2, command=then))]
    assert list(labels(runs)) == ["changes=...", "changes=..., set experiment.lr=1 at 2"]


def test_runs_that_a_curriculum_has_taken_to_different_tasks_are_not_ranked_together():
    harder = Change(iteration=2, command=Set(values={"task.max_steps": 9}), callback="Teacher")
    runs = [steered("a"), steered("b", harder)]
    tasks = [f"vmas/simple_tag max_steps={steps}" for steps in (100, 9)]
    assert list(compare(runs, "return/red").panels) == tasks
    assert list(compare(runs, "return/red", frames=200).panels) == ["vmas/simple_tag"]


def test_each_group_has_its_own_ranking():
    report = compare([*seeds("c", [1, 5, 6, 7, 8]), *seeds("d", [5] * 5, "algorithm=ippo")])
    assert report.notes == []
    red, blue = report.results
    assert [(x.variant, x.iqm.value) for x in red.standings] == [("A", 6), ("B", 5)]
    assert [(x.variant, x.iqm.value) for x in blue.standings] == [("B", -5), ("A", -6)]
    assert [(x.variant, x.over, x.probability.value) for x in red.improvements] == [("A", "B", 0.7)]
    first = red.standings[0]
    assert (first.frames, [point.value for point in first.curve]) == ([100, 200], [0, 6])
    assert first.curve[1].low < 6 < first.curve[1].high


def test_a_score_is_the_last_tenth_of_the_shortest_run_and_that_is_said():
    runs = [scored_run("long", range(1, 41)), scored_run("short", range(1, 21), "seed=1")]
    report = compare(runs)
    assert report.results[0].standings[0].scores == {"long": 19.5, "short": 19.5}
    assert "up to 4000 frames, and all are scored at the 2000 of short" in report.notes[0]

    report = compare(runs, frames=3000)
    assert report.results[0].standings[0].scores == {"long": 29}
    assert report.notes[0] == "Left out, with fewer than 3000 frames: short."
    with pytest.raises(UsageError, match="The longest run has 4000 frames"):
        compare(runs, frames=4001)


def test_a_long_history_becomes_a_curve_of_its_stretches_means():
    [standing] = compare([scored_run("a", range(1, 401))]).results[0].standings
    assert standing.frames == list(range(400, 40_001, 400))
    assert [point.value for point in standing.curve[1:]] == [n + 2.5 for n in range(4, 400, 4)]


def test_whatever_weakens_the_comparison_is_said():
    runs = [
        scored_run("twin-1", [1, 2, None]),
        scored_run("twin-2", [1, math.nan, 4], state=State.FAILED),
        scored_run("alone", [1, 2, 3], "algorithm=ippo"),
        scored_run("late", [None, None, None, 1]),
        scored_run("empty", []),
        broken := scored_run("broken", [1]),
    ]
    (broken.path / "launch.yaml").write_text("[")
    report = compare([*runs, runs[0]])
    assert report.notes[0].startswith("Left out broken.")
    assert report.notes[1] == "Left out, with no return: empty."
    assert report.notes[3:] == [
        "Left out, with no return by the time of scoring: late.",
        "Scored at earlier frames, with no value near 300: twin-1 at 200.",
        "Counted as 1 seed, since they share their history: twin-1, twin-2.",
        "Too few seeds for an interval: A has 1, B has 1.",
        "Counted, though failed: twin-2.",
        "Left out of twin-2, as NaN or infinite: 2 values.",
    ]
    twins, alone = sorted(report.results[0].standings, key=lambda standing: standing.variant)
    assert twins.scores == {"twin-1": 2, "twin-2": 4}
    assert (alone.iqm.low, report.results[0].improvements[0].probability.low) == (None, None)


def test_over_several_tasks_scores_are_normalised_and_the_tasks_are_strata():
    runs = [
        *seeds("tag-a", [10, 10]),
        *seeds("tag-b", [5, 5], "algorithm=ippo"),
        *seeds("push-a", [100, 100], "task=vmas/simple_push"),
        *seeds("push-b", [400, 400], "task=vmas/simple_push", "algorithm=ippo"),
    ]
    report = compare(runs)
    assert [variant.label for variant in report.variants] == ["algorithm=mappo", "algorithm=ippo"]
    tag, push, both = report.results[:3]
    assert (tag.standings[0].variant, push.standings[0].variant) == ("A", "B")
    assert both.title == "red on 2 tasks, normalised"
    # Within a task the seeds agree, so only a bootstrap that mixed the tasks would have a width.
    assert [(x.variant, x.iqm.low, x.iqm.high) for x in both.standings] == [
        ("B", 0.75, 0.75),
        ("A", 0.625, 0.625),
    ]
    assert both.improvements[0].probability.value == 0.5


def test_the_command_gives_a_table_json_csv_and_figures(tmp_path):
    runs = [*seeds("a", [1, 2, 6]), *seeds("b", [4, 4, 4], "experiment.lr=0.01")]
    names = [run.id for run in runs]
    done = marltui("compare", *names, "--figure", tmp_path / "a.png")
    assert [" ".join(line.split()) for line in done.stdout.splitlines()[:4]] == [
        "red on vmas/simple_tag: return in training at 200 frames",
        "Settings Runs IQM 95% interval P(beats B) 95% interval",
        "B lr=0.01 3 4 4 to 4",
        "A lr=0.001 3 3 -3.49 to 9.49 0.33 0.08 to 0.76",
    ]
    assert "Too few seeds: A has 3, B has 3" in done.stderr
    with Image.open(tmp_path / "a.png") as image:
        colours = {colour[:3] for _, colour in image.getcolors(10**6)}
    assert {(31, 119, 180), (255, 127, 14)} < colours  # the first two of Matplotlib's

    report = marltui_json("compare", *names, "--figure", tmp_path / "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert report["variants"][1] == {
        "name": "B",
        "settings": {"experiment.lr": 0.01},
        "runs": names[3:],
        "label": "lr=0.01",
        "failed": [],
    }
    assert report["results"][0]["standings"][1]["iqm"] == pytest.approx(
        {"value": 3, "low": -3.57, "high": 9.57}, abs=0.1
    )  # Student's, as of a mean

    rows = list(csv.DictReader(io.StringIO(marltui("compare", *names, "--format", "csv").stdout)))
    scored = {(x["group"], x["statistic"], x["variant"]): x for x in rows}
    assert float(scored["blue", "iqm", "A"]["value"]) == -3
    assert float(scored["red", "probability_of_improvement", "B"]["value"]) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--metric", "retrun"], "Did you mean return?"),
        (["--metric", "eval_return"], "experiment.evaluation_interval"),
        (["--figure", "a.jpeg"], ".png, .pdf"),
    ],
)
def test_bad_usage_gets_a_way_out(options, words):
    scored_run("a", [1])
    assert words in marltui("compare", "a", *options, expect=2).stderr


def crashing(name, crashes, *overrides):
    row = {"frames": 100, "return/red": crashes, "final_info/red/crashes": crashes}
    run = stored_run(name, [row | {"episode_length": 10 * crashes}])
    configure(run, compose(overrides))
    return run


def test_any_key_can_be_compared_and_lower_can_be_better():
    own = ["experiment.score=final_info/red/crashes", "experiment.score_mode=min"]
    runs = [crashing("many", 5, *own), crashing("few", 2, "algorithm=ippo", *own)]

    def ranking(*arguments):
        report = marltui_json("compare", "many", "few", *arguments)
        [result] = report["results"]
        assert result["improvements"][0]["probability"]["value"] == 1
        values = [standing["iqm"]["value"] for standing in result["standings"]]
        return report["metric"], report["mode"], result["group"], values

    assert ranking() == ("final_info/red/crashes", "min", "red", [2, 5])
    assert ranking("--higher-is-better")[1:] == ("max", "red", [5, 2])
    assert ranking("--metric", "final_info/crashes")[1:] == ("max", "red", [5, 2])
    shortest = ranking("--metric", "episode_length", "--lower-is-better")
    assert shortest == ("episode_length", "min", "all agents", [20, 50])

    mixed = compare([*runs, crashing("other", 1, "experiment.score=team_return")])
    assert (mixed.metric, len(mixed.variants)) == ("return", 2)
    assert "differ in experiment.score" in mixed.notes[0]


def test_a_run_that_alone_is_long_enough_keeps_its_swept_value():
    runs = [scored_run("a", [1], "experiment.lr=0.1"), scored_run("b", [1, 2], "experiment.lr=0.2")]
    longest = runs[1].status().iteration * MetricReader(runs[0].metrics_path).latest("frames")
    assert [variant.label for variant in compare(runs, frames=int(longest)).variants] == ["lr=0.2"]


@pytest.mark.parametrize(("metric", "mode"), [("sum_info/cost", "min"), ("sum_info/wins", "max")])
def test_a_cost_is_better_when_it_is_lower(metric, mode):
    rows = [{"sum_info/red/cost": n, "sum_info/red/wins": n, "frames": 10 * n} for n in (1, 2)]
    configure(run := stored_run("a", rows), compose([]))
    assert compare([run], metric).mode == mode
