"""A run keeps the code that it was launched with."""

import os
import shutil
import signal
import textwrap
from pathlib import Path

import pytest

import marltui
from marltui.client import imports
from marltui.client.code import keep_code
from marltui.config.code import env_title
from marltui.config.compose import compose
from marltui.errors import UsageError
from marltui.learner.user_code import importing_from, load
from tests.support import SMALL_BATCHES, marltui_json, stored_run, wait_for
from tests.support import marltui as command_line

MINE = """
from pathlib import Path

import numpy as np
from gymnasium import spaces

from .pay import WAGE


class Mine:
    possible_agents = ["miner_0", "miner_1"]

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.bonus = float((Path(__file__).parent / "data" / "bonus.txt").read_text())
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.agents, every = [], lambda value: dict.fromkeys(actions, value)
        return every(0), every(WAGE + self.bonus), every(True), every(False), {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)
"""
PROJECT = {
    "quarry/__init__.py": "",
    "quarry/env.py": MINE,
    "quarry/pay.py": "WAGE = 1",
    "quarry/data/bonus.txt": "0.5",
    "quarry/unused.py": "",
    "notes.txt": "",
}
SMALL = [
    *SMALL_BATCHES,
    "model.num_cells=[4]",
    "critic_model.num_cells=[4]",
    "task=pettingzoo/custom",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))

    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return write


def wages(run):
    return [row["return/miner"] for row in run.metrics("return/miner")]


def test_editing_and_deleting_the_project_change_nothing(project, tmp_path):
    project(PROJECT)
    evaluating = ["experiment.evaluation_interval=160", "experiment.evaluation_episodes=1"]
    run = marltui.launch(
        *SMALL,
        "task.env=quarry.env:Mine",
        *evaluating,
        "experiment.parallel_collection=true",
        "experiment.max_n_frames=1e9",
    )
    project({"quarry/pay.py": "WAGE = 10", "quarry/data/bonus.txt": "5"})
    os.kill(run.status()["pid"], signal.SIGKILL)
    wait_for(lambda: sum(event["kind"] == "started" for event in run.events()) == 2)
    shutil.rmtree("quarry")
    run.wait(iteration=run.status()["iteration"] + 11)
    run.stop()
    assert set(wages(run)) == {1.5}

    moved = marltui.Run(shutil.move(run.path, tmp_path / "elsewhere"))
    assert moved.evaluate(episodes=1)["groups"]["miner"]["return"] == 1.5
    assert marltui_json("gif", moved.path, "--out", tmp_path / "a.gif")["returns"] == {"miner": 1.5}
    exported = marltui_json("export", moved.path, "--out", tmp_path / "a.pt2")
    assert [each["name"] for each in exported["inputs"]] == ["observation"]
    said = command_line("resume", moved.path).stderr
    moved.kill()
    assert "quarry.env:Mine is gone, so the run goes on with its own copy" in said


def test_a_resume_or_a_fork_takes_the_code_as_it_is_unless_told_not_to(project):
    project(PROJECT)
    run = marltui.launch(*SMALL, "task.env=quarry/env.py:Mine", "experiment.max_n_iters=1")
    assert run.wait()["task"] == "pettingzoo/Mine"
    project({"quarry/pay.py": "WAGE = 10", "quarry/unused.py": "edited = True"})
    fork = run.fork("experiment.max_n_iters=2", same_code=True)
    said = command_line("resume", run.id, "experiment.max_n_iters=2").stderr
    assert "Changed: quarry/pay.py." in said
    [change], _ = run.wait()["changes"], fork.wait()
    assert (change["iteration"], change["command"]["code"]["changed"]) == (1, ["quarry/pay.py"])
    assert (wages(run), wages(fork)) == ([1.5, 10.5], [1.5, 1.5])
    assert {x.read_text() for x in run.path.glob("code/*/quarry/pay.py")} == {
        "WAGE = 1",
        "WAGE = 10",
    }
    assert len(marltui_json("compare", run.id, fork.id)["variants"]) == 2

    project({"quarry/pay.py": "WAGE = ("})
    said = command_line("resume", run.id, "experiment.max_n_iters=3", expect=1).stderr
    assert "(at pay.py, line 1)" in " ".join(said.split())
    command_line("resume", run.id, "experiment.max_n_iters=3", "--same-code")
    run.wait()
    assert wages(run) == [1.5, 10.5, 10.5]


def test_a_queued_run_has_the_code_of_its_launch(project):
    project(PROJECT)
    one_by_one = ["seed=0,1", "launcher.max_parallel=1", "experiment.max_n_iters=1"]
    runs = marltui.sweep(*SMALL, "task.env=quarry/env.py:Mine", *one_by_one, "task.label=Deep mine")
    project({"quarry/pay.py": "WAGE = 10"})
    assert [(run.wait()["task"], wages(run)) for run in runs] == [("Deep mine", [1.5])] * 2


def kept(name, reference, *overrides):
    config = compose(["task=pettingzoo/custom", f"task.env={reference}", *overrides]).plain()
    run = stored_run(name, [{"frames": 10, "return/red": 1}])
    run.write_launch_config(config)
    run.write_manifest(run.manifest().model_copy(update={"task": "pettingzoo/custom"}))
    return run, keep_code(run, config, str(Path.cwd()))


HERE = "from pathlib import Path\nHERE = Path(__file__).parent\n"
NEEDS = {
    "lazy": {"env.py": "def value():\n  import helper\n  return helper.X", "helper.py": "X = 7"},
    "namespace": {"env.py": "from lib.deep import X\nvalue = lambda: X", "lib/deep.py": "X = 7"},
    "relative": {"env.py": "from .helper import X\nvalue = lambda: X", "helper.py": "X = 7"},
    "by name": {
        "env.py": "import importlib\nvalue = lambda: importlib.import_module(f'maps.{chr(97)}').X",
        "maps/__init__.py": "",
        "maps/a.py": "X = 7",
    },
    "sys.path": {
        "a/env.py": f"{HERE}import sys\nsys.path.append(str(HERE / '..' / 'b'))\nfrom far import *",
        "b/far.py": "value = lambda: 7",
    },
    "suffix": {
        "env.py": HERE + "value = lambda n=1: int((HERE / f'level{n}.map').read_text())",
        "level1.map": "7",
    },
    "above": {
        "a/env.py": HERE + "value = lambda: int((HERE.parent / 'sets' / 'x').read_text())",
        "sets/x": "7",
    },
    "setting": {
        "env.py": HERE + "value = lambda: int((HERE / 'yab'[::-1]).read_text())",
        "bay": "7",
    },
}


@pytest.mark.parametrize("files", NEEDS.values(), ids=NEEDS)
def test_all_that_the_code_needs_is_copied_and_nothing_else(files, project):
    project(files | {"other.py": "", "secrets.txt": "", "outputs/model.pt": ""})
    reference = f"{Path(next(iter(files))).absolute()}:value"
    run, _ = kept("a", reference, "task.kwargs.map=bay")
    copy = run.code.launched()
    assert {str(Path(copy.root, x).relative_to(Path.cwd())) for x in copy.files} == files.keys()
    for entry in Path.cwd().iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    with importing_from(run.code.folder / copy.id, copy.root, copy.import_paths):
        assert load(reference)() == 7


def test_an_installed_env_is_not_copied():
    run, _ = kept("a", "pettingzoo.classic.rps_v2:env")
    assert not run.code.folder.exists()


def test_large_data_is_read_where_it_is_and_large_source_is_refused(project):
    project(PROJECT)
    os.truncate("quarry/data/bonus.txt", imports.MOST_BYTES + 1)
    run, [notice] = kept("a", "quarry.env:Mine")
    assert "quarry/data would take the run's copy of your code past 32 MiB" in notice
    [link] = run.code.folder.glob("*/quarry/data")
    assert link.readlink() == Path("quarry/data").absolute()

    os.truncate("quarry/pay.py", imports.MOST_BYTES + 1)
    with pytest.raises(UsageError, match=r"pay\.py, your code is past the 2000 files and 32 MiB"):
        kept("b", "quarry.env:Mine")


def test_compare_pools_only_the_same_game_with_the_same_code(project):
    project(PROJECT | {"pit.py": "class Pit: ..."})
    kept("a", "quarry.env:Mine"), kept("b", "quarry/env.py:Mine", "seed=1"), kept("d", "pit.py:Pit")
    project({"quarry/pay.py": "WAGE = 10"})
    kept("c", "quarry.env:Mine", "seed=2")
    report = marltui_json("compare", "a", "b", "c")
    assert [variant["runs"] for variant in report["variants"]] == [["a", "b"], ["c"]]
    assert "The runs differ in their code, and are not pooled: quarry/pay.py." in report["notes"]
    tables = [list(each["tasks"]) for each in marltui_json("compare", "a", "d")["results"]]
    assert tables[:2] == [["pettingzoo/Mine"], ["pettingzoo/Pit"]]


@pytest.mark.parametrize(
    ("reference", "title"),
    [
        ("/p/harbour/env.py:Harbour", "Harbour"),
        ("/p/harbour/env.py:make_env", "harbour"),
        ("pettingzoo.classic.rps_v2:parallel_env", "rps_v2"),
        ("/p/wages.py", "wages"),
    ],
)
def test_a_task_is_named_after_its_env(reference, title):
    assert env_title("vmas/custom", reference) == f"vmas/{title}"


def test_plan_gives_the_cause_of_a_failed_import_with_its_line(project):
    project(PROJECT | {"quarry/pay.py": "\nimport not_installed"})
    said = command_line("plan", *SMALL, "task.env=quarry.env:Mine", expect=2).stderr
    assert "No module named 'not_installed' (at pay.py, line 2)" in " ".join(said.split())
