"""`marltui search`, on real runs of a small game."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import marltui as api
from marltui.client.launch import launch
from marltui.client.studies import remove_with_studies, watch
from marltui.config.composing.ranges import Range, ranges_in, split_ranges
from marltui.errors import UsageError
from marltui.reports.importance import importances
from marltui.runs.finishes import lasting_finishes
from marltui.runs.home import find_run, runs_of
from marltui.runs.state.checkpoints import Score
from marltui.runs.studies import Candidate, Search, StudyFolder
from marltui.studies import sampling
from marltui.studies.population import Population
from marltui.studies.start_search import start_search
from tests.learner.algorithms.test_games import BRISK
from tests.support import TINY, game, learning_only, marltui, marltui_json, wait_for

CUE = [*TINY, *BRISK, *game("Cue")]


@pytest.fixture(autouse=True)
def no_controller_is_left(home):
    yield
    for folder in StudyFolder.all():
        folder.change_request(state="stopped")
        wait_for(lambda folder=folder: not folder.has_controller())


def controllers(folder):
    """The dispatcher's parent, which would replace it, and then the dispatcher."""
    words = {"marltui.studies", str(folder.path.parents[1]), folder.name}
    every = psutil.process_iter(["cmdline", "ppid"])
    found = [x for x in every if words < {*(x.info["cmdline"] or ())}]
    pids = {x.pid for x in found}
    return sorted(found, key=lambda x: x.info["ppid"] in pids)  # pids wrap around


def test_ranges_are_read_as_hydra_writes_them(tmp_path):
    (file := tmp_path / "own.yaml").write_text(
        "experiment: {gamma: 'interval(0.9, 0.99)'}\n"
        "hydra:\n  sweeper:\n    params:\n      experiment.lr: tag(log, interval(1e-4, 1e-2))\n"
    )
    typed = ["a=int(interval(1,8))", "b=choice(true,[1,2])", "c=3", "d=x,y"]
    assert split_ranges([*ranges_in(file), *typed]) == (
        [
            Range("experiment.gamma", (), 0.9, 0.99),
            Range("experiment.lr", (), 1e-4, 1e-2, log=True),
            Range("a", (), 1, 8, whole=True),
            Range("b", ("True", "[1,2]")),
            Range("d", ("x", "y")),
        ],
        ["c=3"],
    )


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("experiment.lr=1e-3", "nothing to search over"),
        ("experiment.lrr=interval(0,1)", "Did you mean"),
        ("experiment.gamma=interval(0.9,1.5)", r"experiment\.gamma"),
        ("experiment.lr=interval(1,0)", "to a higher one"),
        ("experiment.lr=tag(log,interval(0,1))", "above 0"),
        ("experiment.lr=interval(1)", "Can't read the range"),
        ("algorithm=mappo,mapo", "Did you mean mappo"),
        ("seed=range(3)", "--seeds"),
    ],
)
def test_a_bad_range_or_key_is_refused_before_any_run_starts(home, override, words):
    with pytest.raises(UsageError, match=words):
        start_search([override], None, trials=4)
    assert not home.exists()


def mean_miss(method):
    """Of the later draws, from the best value."""
    ranges, _ = split_ranges(["x=interval(0,10)"])
    about = {"overrides": [], "file": None, "ranges": [], "working_directory": "."}
    about |= {"seeds": 1, "confirm": 0, "rounds": 1, "method": method}
    search = Search(name="s", score=Score(key="loss", mode="min"), **about)
    for _ in range(40):
        values = sampling.draw(search, ranges, 0)
        assert values == sampling.draw(search, ranges, 0)
        score = abs(values["x"] - 7)
        search.candidates.append(Candidate(values=values, runs=[], state="finished", score=score))
    return sum(each.score for each in search.candidates[10:]) / 30


def test_tpe_closes_in_on_the_best_value_and_draws_the_same_again():
    assert mean_miss("tpe") < 0.75 * mean_miss("random")


def test_returns_in_different_games_are_not_ranked():
    with pytest.raises(UsageError, match=r"task\.max_steps changes the game"):
        start_search([*TINY, "task.max_steps=choice(4,8)"], None, trials=2)


def test_only_the_setting_that_moves_the_score_matters():
    settings = [{"lr": str(10**-n), "size": str(n % 2), "seed": str(n)} for n in range(12)]
    shares = importances(settings, [-n for n in range(12)])
    assert (list(shares), shares["lr"] > 0.9, shares["size"]) == (["lr", "size"], True, 0)


def test_a_search_whose_controller_is_killed_five_times_loses_and_repeats_nothing():
    given = [*CUE, "experiment.max_n_iters=180", "experiment.lr=choice(3e-3,0,1e-5,1e9)"]
    given += ["experiment.final_episodes=0"]  # played greedily, the slow rate would get 4 too
    given += ["experiment.clip_grad_val=null", "--name", "rates", "--confirm", "0"]
    marltui("search", *given, "--trials", "3", "--detach")
    folder = StudyFolder("rates")
    for kill in range(5):
        frames = folder.read().model_dump_json(exclude={"seconds"})
        for process in (
            controllers(folder) if kill % 2 else wait_for(lambda: controllers(folder)[1:])
        ):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        if kill % 2:  # with the process that would replace it, as at a reboot
            wait_for(lambda: not folder.has_controller())
            assert "lost its controller" in marltui("status", "rates").stdout
            marltui("resume", "rates")
        wait_for(lambda was=frames: folder.read().model_dump_json(exclude={"seconds"}) != was)
    found = marltui_json("search", "--name", "rates", "--trials", "4", "--wait")

    assert [each["run"] for each in found["trials"]] == [run.id for run in runs_of("rates")]
    assert len({each["overrides"][0] for each in found["trials"]}) == 4
    assert found["best"]["overrides"] == ["experiment.lr=0.003"]
    assert found["best"]["score"] == pytest.approx(4, abs=0.05)
    stopped = [each for each in found["trials"] if each["state"] == "stopped"]
    assert stopped
    assert all(each["frames"] < found["best"]["frames"] for each in stopped)
    assert "lr: 0.003" in Path(found["config"]).read_text()
    remove_with_studies(runs_of("rates"))
    assert not folder.path.exists()


def test_a_populations_schedule_replays_its_winner_and_is_confirmed_on_fresh_seeds():
    given = ["task=vmas/navigation", *TINY, "experiment.max_n_iters=6", "algorithm=iql"]
    given += ["experiment.lr=tag(log,interval(1e-4,1e-1))", "experiment.final_episodes=4"]
    given += ["experiment.compile_env=false", "task.n_agents=2"]
    folder = start_search(given, None, trials=2, method="pbt", rounds=2, confirm=1, name="breed")
    *_, search = watch(folder)
    best = search.candidates[search.best]
    [child] = (each for each in search.candidates if each.parent)
    assert [each.frames for each in search.candidates] == [6 * 16] * 2
    assert [lasting_finishes(find_run(x.runs[0])) for x in search.candidates] == [[], []]
    fresh = [api.Run(name) for name in best.confirming]
    assert {run.config()["seed"] for run in fresh}.isdisjoint({0, 1})
    scores = [run.status()["final"]["metrics"]["team_return"] for run in fresh]
    assert best.confirmed == pytest.approx(sum(scores) / 3)

    config = Population(folder, search, save=None).winning_config(child)
    assert [str(x.command) for x in config.schedule] == [
        f"set experiment.lr={child.values['experiment.lr']}"
    ]
    again = launch(config, "again")
    api.Run(again.id).wait()
    rows = ([*map(learning_only, api.Run(x).metrics())] for x in ("again", child.runs[0]))
    assert next(rows) == next(rows)


def test_a_search_keeps_to_its_config_and_code_and_can_be_extended_after_a_stop(tmp_path):
    (code := tmp_path / "own.py").write_text("class Note:\n    pass\n")
    (file := tmp_path / "own.yaml").write_text("callbacks: [own.py:Note]\nexperiment: {gamma: 0.5}")
    given = [*CUE, "experiment.max_n_iters=1", "experiment.lr=interval(0,1)"]
    given += ["experiment.final_episodes=0"]
    *_, search = watch(start_search(given, file, trials=1, confirm=0, name="s"))
    code.write_text("class Note:\n    edited = True\n")
    file.write_text("experiment: {gamma: 0.7}")
    marltui("stop", "s")
    with pytest.raises(UsageError, match="has other seeds"):
        start_search([], None, name="s", trials=2, seeds=2)
    *_, search = watch(start_search([], None, name="s", trials=2))
    first, second = runs_of("s")
    assert (search.state, second.config()["experiment"]["gamma"]) == ("finished", 0.5)
    assert first.code.launched() == second.code.launched()
