"""Columns, panels and captions name the task that their numbers come from."""

import base64
import re
import shutil
import subprocess

import pytest

from marltui.config.composing.compose import compose
from marltui.config.dotted import flattened
from marltui.reports import page, paper, tables
from marltui.reports.comparison import compare
from marltui.runs.state.evaluations import StoredEvaluation
from tests.reports.support import seeds

SCORES = {("mappo", 2): 1, ("mappo", 3): 10, ("ippo", 2): 4, ("ippo", 3): 20}


def evaluated(run, name, score, settings):
    about = {"checkpoint": "0001-i2", "iteration": 2, "frames": 200, "episodes": 20, "seed": 0}
    stored = StoredEvaluation(metrics={"return/red": score}, std={}, settings=settings, **about)
    run.evaluations.write(name, stored)


def study(scores=lambda score: [score, score]):
    runs = []
    for (algorithm, size), score in SCORES.items():
        overrides = ["task=vmas/navigation", f"task.n_agents={size}", f"algorithm={algorithm}"]
        runs += (own := seeds(f"{algorithm}{size}", scores(score), *overrides))
        for run in own:
            evaluated(run, "four", 100 + score, {"task.n_agents": 4})
    return runs


def headers(report):
    return paper.grid(report, str, str)[0][1:]


@pytest.mark.parametrize("by", [None, "task.n_agents"])
def test_curves_are_under_the_tasks_of_the_training(by):
    report = compare(study(), "return/red", evaluations=["four"], by=by)
    two, three = (f"vmas/navigation n_agents={size}" for size in (2, 3))
    ends = {(two, "A"): 1, (three, "B"): 10, (two, "C"): 4, (three, "D"): 20}
    assert ends == {
        (title, x.variant): x.curve[-1].value
        for title, result in report.curves.items()
        for x in result.standings
    }
    rows = [x for x in tables.records(report) if x["statistic"] == "curve" and x["frames"] == 200]
    assert {(x["task"], x["variant"]): x["value"] for x in rows} == ends
    assert [x.curve for x in report.results[0].standings] == [[]] * 4
    [picture] = re.findall(r'base64,([^"]*)"', page.html(report, None))
    assert re.findall(">(vmas/.*)</text>", base64.b64decode(picture).decode()) == [two, three]


def test_an_evaluations_settings_are_in_the_title_and_its_episodes_in_the_caption():
    report = compare(study(), "return/red", evaluations=["four"])
    [result] = report.results
    assert tables.heading(report, result).startswith("red on vmas/navigation n_agents=4: ")
    assert headers(report) == ["n_agents=4"]
    assert paper.caption(report.with_names(["four=Crowd"]), None) == (
        "Interquartile mean of return/red in the evaluation Crowd on vmas/navigation at 200 "
        "frames, over 2 seeds of 20 episodes each, with 95% intervals. Settings in the rows are "
        "those of the training."
    )
    # The scale is that of the task with four agents, whatever the training's returns were.
    assert [x.aggregates["iqm"].value for x in result.standings] == pytest.approx(
        [1, 9 / 19, 3 / 19, 0]
    )


def test_an_evaluation_on_another_task_is_titled_without_that_tasks_defaults():
    [run] = seeds("a", [1])
    task = compose(["task=vmas/balance", "task.n_agents=7"]).plain()["task"]
    evaluated(run, "other", 1, flattened({"task": task}))
    report = compare([run], evaluations=["other"])
    assert [*report.panels] == ["vmas/balance n_agents=7"]
    assert [*report.curves] == ["vmas/simple_tag, red", "vmas/simple_tag, blue"]


def test_a_secret_that_an_evaluation_overrode_stays_out_of_the_title():
    [run] = seeds("a", [1])
    evaluated(run, "other", 1, {"task.kwargs.api_key": "made-up-5e3c1a7b9d"})
    [title] = compare([run], evaluations=["other"]).panels
    assert "api_key=" in title
    assert "made-up" not in title


def test_only_tasks_are_aggregated_and_on_one_scale_for_all_values_of_a_key():
    report = compare(study(), "return/red", by="algorithm")
    assert {title: x.standings[0].iqm.value for title, x in report.overall.items()} == {
        "2 tasks, normalised, algorithm=mappo": (1 / 4 + 10 / 20) / 2,
        "2 tasks, normalised, algorithm=ippo": 1,
    }


def test_labels_take_a_whole_key_and_the_normalised_column():
    report = compare(study(), "return/red")
    for old in ("normalised", "2 tasks, normalised"):
        named = report.with_names(["task.n_agents=3=Three", f"{old}=Overall"])
        assert headers(named) == ["n_agents=2", "Three", "Overall"]
        assert "Scores under Overall go from 0" in paper.caption(named, None)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_a_table_of_two_tasks_fits_an_article(tmp_path):
    report = compare(study(lambda score: [-score / 100, -score / 200]), "return/red")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}\n{paper.latex(report, None)}\n\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Overfull" not in done.stdout


def test_runs_of_different_tasks_stay_apart_when_they_are_evaluated_on_one():
    runs = [
        *seeds("a", [1, 2], "task=vmas/balance"),
        *seeds("b", [1, 2], "task=vmas/transport"),
    ]
    task = flattened({"task": compose(["task=vmas/navigation"]).plain()["task"]})
    for score, run in enumerate(runs):
        evaluated(run, "other", score, task)
    report = compare(runs, evaluations=["other"])
    assert [report.label(x.name) for x in report.variants] == [
        "trained_on=vmas/balance",
        "trained_on=vmas/transport",
    ]
    assert [x.iqm.value for x in report.results[0].standings] == [2.5, 0.5]
