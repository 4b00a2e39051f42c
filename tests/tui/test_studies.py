"""The leaderboard, trials, labels, pins and alerts."""

import re
from pathlib import Path

from marltui.runs.control.lifecycle import Ended, Lifecycle, Training
from marltui.runs.control.status import Status
from marltui.runs.home import all_runs, find_run
from marltui.runs.state.checkpoints import Score
from marltui.runs.state.findings import Finding
from marltui.runs.state.records import Ending, State
from marltui.runs.studies import Search, StudyFolder, Trial
from marltui.tui.draw.listing import ORDERS
from marltui.tui.feeds.folds import fold_sweeps
from marltui.tui.feeds.runs import Entry
from tests.support import stored_run, until
from tests.tui.support import after, dashboard, press, see


def member(name, swept, level, state=State.FINISHED, length=20, **place):
    rows = [{"return/red": level * n / length, "frames": 100 * n} for n in range(1, length + 1)]
    run = stored_run(name, rows, state)
    about = {"sweep": name.rpartition("-")[0], "swept": swept, **place}
    run.write_manifest(run.manifest().model_copy(update=about))
    progress = run.progress()
    progress.frames, progress.groups["red"].last_return = 100 * length, level
    run.write_progress(progress)


async def test_a_sweep_opens_on_a_leaderboard_that_says_what_mattered():
    for number, (lr, size) in enumerate((lr, size) for lr in (1, 3, 2) for size in (8, 16)):
        member(f"grid-{number}", [f"experiment.lr={lr}", f"size={size}"], 10 * lr + size / 16)
    async with dashboard("grid") as app:
        text = await after(app)
        assert re.findall(r"(grid-\d) +. finished +([\d.]+)", text)[:3] == [
            ("grid-3", "31"),
            ("grid-2", "30.5"),
            ("grid-5", "21"),
        ]
        assert re.search(r"lr +━+─* +8\d%", text)
        assert re.search(r"size +─+ +0%", text)
        assert re.search(r"└ 8 ─+ 16", await after(app, "]"))


async def test_teams_of_different_sizes_are_ranked_apart():
    for number, (size, lr, level) in enumerate([(4, 1, 30), (2, 1, 10), (4, 2, 15), (2, 2, 20)]):
        member(f"grid-{number}", [f"task.n_agents={size}", f"experiment.lr={lr}"], level)
    async with dashboard("grid") as app:
        text = await after(app)
        assert re.findall(r"grid-(\d) +. finished", text) == ["3", "1", "0", "2"]
        assert "Below: task.n_agents=2." in text
        assert "Below: task.n_agents=4." in await after(app, "G")
    [fold] = fold_sweeps((Entry(run.status()) for run in all_runs()), {}).values()
    assert fold.entry.status.score is None


async def test_a_trial_is_folded_under_its_run_and_shows_both_bands():
    run = stored_run("otter", created=1.0)
    stored_run("newer", created=2.0)
    names = [f"otter.try1-{number}" for number in range(4)]
    for name, level in zip(names, (1, 8, 3, 12), strict=True):
        member(name, [], level, study="trial", parent="otter")
    (folder := StudyFolder("otter.try1")).path.mkdir(parents=True)
    about = {"run": str(run.path), "checkpoint": "", "iteration": 0, "iterations": 20}
    about |= {"state": "finished", "verdict": "better", "interval": (2, 10)}
    about |= {"baseline": 2, "difference": 6, "run_identity": run.manifest().identity}
    score = Score(key="return/red", mode="max")
    folder.write(Trial(name=folder.name, score=score, overrides=["lr=1"], runs=names, **about))
    async with dashboard() as app:
        assert re.search(r"newer.*\n.*otter.*\n.*└ try1/.*better: lr=1", await after(app))
        text = await after(app, "G", "enter")
        assert "lr=1 is better: return/red is 2 without it, and changes by 6 (95%" in text
        assert "░" in text
        assert re.findall(r"([AB]) *\n", text) == ["B", "A"]


def test_a_searchs_stopped_runs_rank_below_the_others():
    def run(state, value):
        score = Score(key="x", mode="max", value=value)
        return Status(id=str(value), path=Path("s"), state=state, score=score, study="search")

    runs = [run(State.STOPPED, 3), run(State.FINISHED, 1), run(State.RUNNING, 2)]
    assert [x.id for x in sorted(runs, key=lambda x: ORDERS["score"](x, None))] == ["2", "1", "3"]


def test_a_search_that_has_stopped_its_poor_runs_is_listed_as_finished():
    at = {"s-0": (10, State.FINISHED), "s-1": (4, State.STOPPED)}
    about = {"path": Path("s"), "sweep": "s", "study": "search", "total_iterations": 10}
    runs = [Entry(Status(id=k, iteration=n, state=x, **about)) for k, (n, x) in at.items()]
    about = {"method": "tpe", "overrides": [], "file": None, "ranges": [], "working_directory": ""}
    about |= {"name": "s", "score": Score(key="x", mode="max"), "seeds": 1, "confirm": 0}
    for state, done in (("stopped", "14/20"), ("finished", "14/14")):
        status = fold_sweeps(runs, {"s": Search(state=state, rounds=1, **about)})["s/"].entry.status
        assert (status.state, status.iterations_text) == (state, done)


def test_a_trials_progress_leaves_out_what_its_forks_inherited():
    at = {"t-0": (44, State.RUNNING), "t-1": (40, State.QUEUED)}
    about = {"path": Path("t"), "sweep": "t", "study": "trial", "total_iterations": 48}
    forks = [Status(id=k, iteration=n, frames=10 * n, state=x, **about) for k, (n, x) in at.items()]
    about = {"run": "", "checkpoint": "", "overrides": [], "runs": [*at], "iterations": 8}
    trial = Trial(name="t", score=Score(key="x", mode="max"), iteration=40, **about)
    status = fold_sweeps(map(Entry, forks), {"t": trial})["t/"].entry.status
    assert (status.iterations_text, status.frames) == ("4/16", 40)


async def test_the_sharing_dialog_opens_on_the_advised_partition():
    run = stored_run("a", [{"return/red": 1}], groups={"red": ["x", "y", "z"]})
    about = {"rule": "split", "severity": "info", "group": "red", "fix": ""}
    advice = Finding(message="They pull apart.", sharing=[["x", "z"], ["y"]], **about)
    run.write_progress(run.progress().model_copy(update={"findings": [advice]}))
    async with dashboard(run) as app:
        text = await after(app, "s")
        assert all(words in text for words in ("They pull apart.", "› Blocks", "> x,z/y"))
        await press(app, "ctrl+t")
        await see(app, "a: The run has no checkpoint yet")


async def test_a_run_is_labelled_found_by_a_setting_and_deleted_after_asking():
    stored_run("one")
    stored_run("two", created=2.0)
    async with dashboard() as app:
        assert " p " not in (await after(app)).splitlines()[-1]
        await press(app, "L", *"best", "tab", *"kept", "tab", "ctrl+u", *"final", "enter")
        await see(app, "#best kept")
        assert find_run("final").status().tags == ["best"]
        assert "shows 0" in await after(app, "/", *"max_steps=40", "enter")
        assert "shows 1" in await after(app, "/", "backspace", *" !best", "enter")
        assert "Delete one?" in await after(app, "D")
        await press(app, "enter")
        await until(lambda: [run.id for run in all_runs()] == ["final"])


async def test_a_pinned_metric_is_on_the_overview_and_ppo_is_offered_no_epsilon():
    run = stored_run("a", [{"return/red": n, "custom/wins": 7 * n} for n in range(3)])
    async with dashboard(run, size=(120, 40)) as app:
        await after(app, "6", "/", *"wins", "enter")
        await press(app, "P")
        await see(app, "custom/wins is on the overview")
        assert "wins 14" in await after(app, "1")
        text = await after(app, "e")
        assert ("task.max_steps" in text, "exploration_eps" in text) == (True, False)


async def test_the_dashboard_rings_for_another_run_that_fails(monkeypatch):
    monkeypatch.setattr("marltui.tui.alerts.POLL_SECONDS", 0.05)
    other, rings = stored_run("other"), []
    other.write_lifecycle(Lifecycle(Training(), host="node-1"))
    async with dashboard(stored_run("shown")) as app:
        app.bell = lambda: rings.append(True)
        await until(lambda: any(worker.name == "keep_watch" for worker in app.workers))
        await after(app)
        other.write_lifecycle(Lifecycle(Ended(Ending(state=State.FAILED, error="It broke."))))
        await see(app, "other failed. It broke.")
    assert rings == [True]


async def test_a_narrow_overview_has_the_cost_beside_its_limit_and_cuts_no_title():
    losses = [f"loss/red/{name}" for name in ("objective", "entropy", "critic", "cost_critic")]
    keys = ["return/red", "sum_info/red/cost", "grad_norm/red", "snd/red", *losses]
    run = stored_run("a", [dict.fromkeys(keys, n) | {"cost_limit/red/cost": 5} for n in range(4)])
    async with dashboard(run, size=(80, 24)) as app:
        await see(app, "cost 3  ≤ 5")
        text = await after(app)
    for title in ("return", "grad norm", *(f"{key[9:]} loss" for key in losses)):
        assert f"{title} 3" in text
    assert max(line.count("┤") for line in text.splitlines()) == 3
