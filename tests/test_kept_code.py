"""A run keeps the code that it was launched with."""

import os
import shutil
import signal
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

import marltui
from marltui.client.code import keep_code, take_code
from marltui.config.code import env_title
from marltui.config.commands import Resume
from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.learner.code.imports import allow_imports_from, code_of
from marltui.learner.code.keeper import CodeKeeper
from marltui.learner.user_code import load
from marltui.reports.comparison import compare
from marltui.runs.code.store import MOST_BYTES
from marltui.runs.state.changes import Change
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
    "experiment.final_episodes=0",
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
    project({"quarry/pay.py": "WAGE = 10", "quarry/data/bonus.txt": "5"})
    assert [(run.wait()["task"], wages(run)) for run in runs] == [("Deep mine", [1.5])] * 2


def kept(name, reference, *overrides):
    config = compose(["task=pettingzoo/custom", f"task.env={reference}", *overrides])
    run = stored_run(name, [{"frames": 10, "return/red": 1}])
    run.write_launch_config(config.plain())
    launch = {"task": config.task.title, "working_directory": str(Path.cwd())}
    run.write_manifest(run.manifest().model_copy(update=launch))
    keep_code(run.code, [config.plain()])
    return run


def called(run, reference):
    """Returns the function's value and the notices, as in a learner."""
    with code_of(run, []) as mirror, closing(CodeKeeper(mirror, [run.code])) as keeper:
        return load(reference)(), keeper.keep_opened()


def copied(run):
    copy = run.code.launched()
    return {str(copy.original(name).relative_to(Path.cwd())) for name in copy.files}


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
        "env.py": HERE + "value = lambda n=1: int((HERE / f'level{n}.json').read_text())",
        "level1.json": "7",
    },
    "above": {
        "a/env.py": HERE + "value = lambda: int((HERE.parent / 'sets' / 'x').read_text())",
        "sets/x": "7",
    },
    "resolved": {
        "env.py": HERE + "value = lambda: int((HERE / 'sets/x').resolve().read_text())",
        "sets/x": "7",
    },
    "resources": {
        "env.py": "from importlib.resources import files\n"
        "value = lambda: int((files('outputs.plans') / 'x').read_text())",
        "outputs/plans/x": "7",
    },
    "glob": {
        "env.py": HERE + "value = lambda: 5 + len([*HERE.glob('level*.json')])",
        "level1.json": "",
        "level2.json": "",
    },
    "listing": {
        "env.py": HERE + "value = lambda: 5 + len([*(HERE / 'maps').iterdir()])",
        "maps/a": "",
        "maps/b": "",
    },
    "marker": {"env.py": HERE + "value = lambda: 6 + (HERE / 'HARD').exists()", "HARD": ""},
    "read and write": {
        "env.py": HERE + "value = lambda: int(open(HERE / 'x', 'r+').read())",
        "x": "7",
    },
    "another program": {
        "env.py": f"{HERE}from subprocess import check_output\n"
        "value = lambda: int(check_output(['cat', HERE / 'robots' / 'arm.xml']))",
        "robots/arm.xml": "7",
    },
}
UNUSED = {"other.py": "", "other.json": "", "outputs/model.pt": "", "outputs/plans/y": ""}


@pytest.mark.parametrize("files", NEEDS.values(), ids=NEEDS)
def test_all_that_the_code_needs_is_copied_and_nothing_else(files, project):
    project(files | UNUSED)
    reference = f"{Path(next(iter(files))).absolute()}:value"
    run = kept("a", reference)
    assert called(run, reference)[0] == 7
    assert copied(run) == files.keys()
    for entry in Path.cwd().iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    assert called(run, reference) == (7, [])


def test_what_isnt_copied_is_read_where_it_is_with_a_notice(project):
    reads = "[HERE / 'a', HERE / 'big', HERE / '.env', HERE / 'site.yaml', Path('b')]"
    project(
        {
            "env.py": f"{HERE}import keys\nvalue = lambda: [x.read_text()[0] for x in {reads}]",
            "keys.py": "API_KEY = 'made-up-1234'",
            ".env": "A=made-up",
            "site.yaml": "password: made-up-5678",
            **{name: name for name in ("a", "b", "big")},
        }
    )
    os.truncate("big", MOST_BYTES + 1)
    run = kept("a", "env:value")
    value, notices = called(run, "env:value")
    assert value == ["a", "b", "A", "p", "b"]
    assert copied(run) == {"env.py", "a"}
    assert sorted(notices) == [
        "Copied with your code, which opens: a.",
        "Read where it is and not copied, since it holds credentials: keys.py, .env, site.yaml.",
        "Read where it is, since a run copies 2000 files and 32 MiB at most: big.",
        "Read where it is, since your code opens it by an absolute or relative path: b.",
    ]


def test_a_listing_stays_as_it_was_until_the_code_is_taken_anew(project):
    total = "sum(int(x.read_text()) for x in HERE.glob('maps/*.txt'))"
    project({"env.py": f"{HERE}value = lambda: {total}", "maps/a.txt": "1", "maps/b.txt": "10"})
    run = kept("a", "env:value")
    assert called(run, "env:value")[0] == 11
    project({"maps/c.txt": "100"})
    Path("maps/a.txt").unlink()
    assert called(run, "env:value") == (11, [])
    assert called(later := kept("b", "env:value", "seed=1"), "env:value")[0] == 110
    assert len(compare([run, later]).variants) == 2

    taken = take_code(run, run.launch_config(), str(Path.cwd()), [])
    assert taken.new.changed == ["maps/*.txt"]
    with code_of(run, [Change(iteration=1, command=Resume(code=taken.new))]):
        assert load("env:value")() == 110


def test_linked_source_finds_what_lies_beside_its_original(project):
    own = (
        "from pathlib import Path\nX = int((Path(__file__).resolve().parents[1] / 'x').read_text())"
    )
    project(
        {
            "lab/common/util.py": own,
            "lab/x": "7",
            "my-packages/env.py": "from common.util import X\nvalue = lambda: X",
        }
    )
    Path("my-packages/common").symlink_to("../lab/common")
    run = kept("a", reference := f"{Path('my-packages/env.py').absolute()}:value")
    assert called(run, reference)[0] == 7
    shutil.rmtree("lab"), shutil.rmtree("my-packages")
    assert called(run, reference) == (7, [])


def test_a_relative_folder_is_searched_where_it_was_named(project):
    allow_imports_from(".")
    assert sys.path[-1] == str(Path.cwd())


def test_the_code_may_lie_in_a_folder_that_is_a_link(project):
    project({"lab/env.py": "value = lambda: 7"})
    Path("linked").symlink_to("lab")
    run = kept("a", reference := f"{Path('linked/env.py').absolute()}:value")
    shutil.rmtree("lab")
    assert called(run, reference) == (7, [])


def test_an_edit_beside_a_credential_is_a_change_and_a_new_credential_is_none(project):
    rules = "API_KEY = 'made-up-{}'\nR = {}".format
    project({"env.py": "import rules", "rules.py": rules(1, 2)})
    run = kept("a", "env:value")
    for key, reward, changed in ((2, 2, None), (2, 50, ["rules.py"])):
        project({"rules.py": rules(key, reward)})
        new = take_code(run, run.launch_config(), str(Path.cwd()), []).new
        assert (new and new.changed) == changed


def test_the_launch_says_when_a_library_hides_a_module_of_the_project(project):
    project({"env.py": "import yaml", "yaml.py": ""})
    config = compose(["task=pettingzoo/custom", "task.env=env:value"]).plain()
    [notice] = keep_code(stored_run("a").code, [config])
    assert notice.startswith("`import yaml` gets the installed yaml")


def test_a_copy_is_never_more_readable_than_its_original(project):
    reads = ["open/a", "open/b", "closed/c", "shut/inner/d"]
    project({"env.py": f"{HERE}value = lambda: [(HERE / x).read_text() for x in {reads}]"})
    project(dict.fromkeys(reads, ""))
    modes = {"open/b": 0o600, "closed": 0o700, "shut": 0o750, "env.py": 0o640}
    for name, mode in modes.items():
        Path(name).chmod(mode)
    run = kept("a", "env:value")
    called(run, "env:value")
    (fork := stored_run("fork")).code.inherit(run.code)
    for each in (run, fork):
        [top] = each.code.folder.glob("*/")
        found = {str(x.relative_to(top)): x.stat().st_mode & 0o777 for x in top.rglob("*")}
        assert found == modes | {
            "open": 0o755,
            "open/a": 0o644,
            "closed/c": 0o600,
            "shut/inner": 0o750,
            "shut/inner/d": 0o640,
        }


def test_a_project_in_a_closed_folder_has_a_closed_copy(project, monkeypatch):
    project({"private/work/env.py": "value = lambda: 7"})
    Path("private").chmod(0o700)
    monkeypatch.chdir("private/work")
    run = kept("a", "env:value")
    assert [x.stat().st_mode & 0o777 for x in run.code.folder.glob("*/")] == [0o700]


def test_what_the_code_writes_beside_itself_is_kept(project):
    project({"env.py": HERE + "value = lambda: open(HERE / 'log', 'a', buffering=1).write('x\\n')"})
    run = kept("a", "env:value")
    called(run, "env:value"), called(run, "env:value")
    assert [x.read_text() for x in run.code.folder.glob("*/log")] == ["x\nx\n"]


def test_data_that_is_first_opened_in_training_is_copied_then(project):
    step = "self.bonus = float((Path(__file__).parent / 'late.txt').read_text()) * 2"
    late = f"{step} if Path('go').exists() else 0\n        self.agents, every"
    project(PROJECT | {"quarry/env.py": MINE.replace("self.agents, every", late)})
    project({"quarry/late.txt": "1"})
    workers = "experiment.parallel_collection=true"
    run = marltui.launch(*SMALL, "task.env=quarry.env:Mine", workers, "experiment.max_n_frames=1e9")
    said = lambda: [x["message"] for x in run.events() if x["kind"] == "notice"]  # noqa: E731
    assert "Copied with your code, which opens: quarry/data/bonus.txt." in said()
    Path("go").touch()
    lacked = "Read where it is, since the run's copy lacked it, and copied for later"
    wait_for(lambda: f"{lacked}: quarry/late.txt." in said())
    project({"quarry/late.txt": "100"})
    run.wait(iteration=run.status()["iteration"] + 2)
    run.stop()
    assert wages(run)[-1] == 3

    os.chdir("/")  # `go` is still looked for where the run was launched
    run.resume()
    run.wait(iteration=run.status()["iteration"] + 2)
    run.stop()
    assert "The run takes its code as it is now. Changed: quarry/late.txt." in said()
    assert wages(run)[-1] == 201


def test_an_installed_env_is_not_copied():
    run = kept("a", "pettingzoo.classic.rps_v2:env")
    assert not run.code.folder.exists()


def test_large_source_is_refused(project):
    project(PROJECT)
    os.truncate("quarry/pay.py", MOST_BYTES + 1)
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
