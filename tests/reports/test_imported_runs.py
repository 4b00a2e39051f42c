"""`benchmarl/` is what BenchMARL 1.5.2 wrote for four tiny iterations, less its pickle."""

import json
import pickle
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from marltui.api import Run
from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError
from marltui.reports import benchmarl
from marltui.reports.comparison import compare
from marltui.runs.home import all_runs, find_run
from tests.cli.support import marltui, marltui_json
from tests.reports.support import scored_run
from tests.tui.support import after, dashboard

[ORIGINAL] = (Path(__file__).parent / "benchmarl").iterdir()


class Trap:
    def __init__(self, path):
        self._path = path

    def __reduce__(self):
        return Path.touch, (self._path,)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ORIGINAL, tmp_path / "outputs" / ORIGINAL.name)


def scalar(folder, name):
    return folder / folder.name / "scalars" / f"{name}.csv"


def test_an_experiment_becomes_an_ended_run_and_nothing_is_unpickled_or_run(folder, tmp_path):
    sprung = tmp_path / "sprung"
    (folder / "config.pkl").write_bytes(pickle.dumps(Trap(sprung)))
    with (folder / folder.name / "texts" / "hparams0.txt").open("a") as file:
        file.write(f"\non_policy: open('{sprung}', 'w')")
    [status] = marltui_json("import", folder.parent, "--name", "peer")
    assert not sprung.exists()
    assert (status["state"], status["iteration"], status["frames"]) == ("finished", 4, 80)
    assert (status["task"], status["algorithm"]) == ("vmas/simple_tag", "mappo")

    rows = marltui_json("metrics", "peer")
    assert [(row["iteration"], row["frames"]) for row in rows] == [
        (n, 20 * n) for n in (1, 2, 3, 4)
    ]
    assert rows[1]["return/adversary"] == -1.9239726066589355
    assert rows[0]["grad_norm/adversary/critic"] == 4.173322677612305
    assert {"loss/agent/objective", "ppo/agent/kl", "benchmarl/train_agent_ESS"} < set(rows[0])
    told = json.loads((folder / f"{folder.name}.json").read_text())
    episodes = told["vmas"]["simple_tag"]["mappo"]["seed_3"]["step_2"]["agent_return"]
    assert rows[3]["eval_return/agent"] == pytest.approx(fmean(episodes))
    assert "eval_return/agent" not in rows[2]

    config = find_run("peer").config()
    assert (config["seed"], config["experiment"]["lr"], config["task"]["max_steps"]) == (3, 5e-5, 5)
    assert (config["model"]["num_cells"], config["model"]["layer_class"]) == (
        [8],
        "torch.nn.Linear",
    )

    assert "no networks" in marltui("resume", "peer", expect=1).stderr
    assert marltui_json("metrics", "peer") == rows
    marltui("doctor", "peer")


def test_whatever_needs_its_networks_is_refused_in_so_many_words(folder):
    marltui("import", folder, "--name", "peer")
    run = Run("peer")
    for act in (
        lambda: run.set("experiment.lr=0.1"),
        lambda: run.resume("experiment.lr=0.1"),
        lambda: run.share("off", dry_run=True),
        lambda: run.config(replay=True),
        run.evaluate,
        run.fork,
    ):
        with pytest.raises(MarltuiError, match="no networks"):
            act()


async def test_the_dashboard_shows_it(folder):
    marltui("import", folder)
    async with dashboard(find_run("last"), size=(120, 40)) as app:
        assert "-1.71" in await after(app)
        for key in "23456789sefuF":
            await after(app, key)  # which fails if the dashboard does
            if app.session.dialog is not None:
                await after(app, "escape")


def test_it_is_never_pooled_with_marltuis_own_runs(folder):
    marltui("import", folder, "--name", "peer")
    own = scored_run("own", [1], group="adversary", frames=20)
    again = compose(["experiment=base_experiment"], find_run("peer").path / "config.yaml")
    own.write_launch_config(again.plain())
    report = compare([find_run("peer"), own])
    assert [variant.label for variant in report.variants] == ["source=benchmarl", "as launched"]


def test_logs_that_were_restored_cut_short_or_stripped_still_import(folder):
    shutil.rmtree(folder / folder.name / "texts")
    with scalar(folder, "counters_total_frames").open("a") as file:
        file.write("2,60.0\n")
    with scalar(folder, "collection_agent_reward_episode_reward_mean").open("a") as file:
        file.write("2,7.5\n3,8.5\n4,")
    done = marltui("import", folder)
    assert (done.stdout, "1 unreadable line" in done.stderr) == (f"{folder.name}\n", True)
    status, rows = find_run("last").status(), marltui_json("metrics", "last")
    assert (status.state, status.task, status.iteration) == ("stopped", "vmas/simple_tag", 3)
    assert (len(rows), rows[-1]["return/agent"]) == (3, 7.5)


def test_a_folder_of_several_is_imported_once_each(folder):
    marltui("import", folder)
    other = shutil.copytree(folder, folder.with_name("other"))
    (other / folder.name).rename(other / "other")
    assert "--name is for one" in marltui("import", folder.parent, "--name", "a", expect=2).stderr
    (folder.parent / "empty").mkdir()
    (folder.parent / "empty" / "counters_total_frames.csv").touch()
    done = marltui("import", folder.parent, expect=1)
    assert "1 of 3 couldn't be imported" in done.stderr
    assert done.stdout.split() == [run.id for run in all_runs()] == [folder.name, "other"]
    assert done.stderr.count("imported already") == 1
    assert "no CSV logs" in marltui("import", all_runs()[0].path, expect=2).stderr


SAVED_AS = {
    "sorted backwards": lambda lines: "\n".join(reversed(lines)),
    "sorted by value": lambda lines: "\n".join(sorted(lines, key=lambda x: x.partition(",")[2])),
    "with a mark and CRLF": lambda lines: "\ufeff" + "\r\n".join([*lines, ",", ""]),
    "quoted": lambda lines: "\n".join('"' + line.replace(",", '","') + '"' for line in lines),
}


def history_in(folder):
    experiment = benchmarl.read(benchmarl.find(folder)[0])
    return {key: points.tolist() for key, points in experiment.history.items()}, experiment.damage


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_log_as_a_spreadsheet_saves_it_gives_the_same_run(save, folder):
    for file in folder.rglob("*.csv"):
        file.write_text(save(file.read_text().split()), newline="")
    assert history_in(folder) == history_in(ORIGINAL)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0,2.5\n".encode("utf-16"), "is in UTF-16"),
        ("0,2.5\n".encode("utf-16-le"), "If it is UTF-16"),
        (b"0;2,5\n1;3\n", "begins with '0;2,5'.* isn't separated by commas"),
        (b"0\t2.5\n", "isn't separated by commas"),
        (b'0,"2,5"\n', "decimal commas"),
        (b"1,41\n1,40\n0,20\n", "has been sorted since"),
    ],
)
def test_a_log_that_cant_be_read_names_the_cause(content, cause, folder):
    scalar(folder, "collection_agent_reward_episode_reward_mean").write_bytes(content)
    with pytest.raises(MarltuiError, match=cause):
        history_in(folder)


def test_an_experiment_that_has_grown_updates_its_run(folder):
    marltui("import", folder, "--name", "peer")
    with scalar(folder, "counters_total_frames").open("a") as file:
        file.write("4,100\n")
    assert "now has the logs as they are" in marltui("import", folder).stderr
    assert [(x.id, x.status().iteration, x.status().frames) for x in all_runs()] == [
        ("peer", 5, 100)
    ]
    assert len(Run("peer").metrics()) == 5
