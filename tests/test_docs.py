"""The README and `docs/`: their commands, Python and links. Also the examples in `--help`.

Every `marltui` command in a shell block is split by bash and parsed by the real CLI, and the config
of a launch or a plan is composed as it is written. Then bash runs the line, with launches shrunk,
unless `ONLY_PARSED` has it. The pages share their runs, as they do for a reader. pip never
runs: only the extras that it is given are checked.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest
import typer

import marltui
from marltui.cli.app import app
from marltui.client.commands import carry_out
from marltui.config.commands import Pause
from marltui.config.composing.compose import compose
from marltui.config.composing.sweep import expand
from marltui.runs.home import all_runs
from marltui.runs.state.records import State
from tests.support import EXAMPLES, SMALL_BATCHES, TINY, game

ROOT = EXAMPLES.parent
# The first two make the runs that the others use.
FIRST = [ROOT / "README.md", ROOT / "docs" / "first-run.md"]
PAGES = [*FIRST, *(page for page in sorted(ROOT.glob("docs/*.md")) if page not in FIRST)]

ONLY_PARSED = {
    r"launcher=slurm": "needs a cluster; tests/launchers/test_slurm.py has one",
    r"marltui setup": "downloads",
    r"marltui (search|try) ": "starts many learners; tests/studies runs both",
    r"benchmarl/bin/python": "needs BenchMARL, which can't be installed beside marltui",
    r"task.env=(smaclite|highway_env)": "needs a package that is no extra; see benchmarks/envs.py",
    r"jaxmarl/(overcooked|hanabi)": "compiles for long; SMAX comes before it",
    r"marltui attach": "needs a terminal; tests/tui/test_terminal.py has one",
    r"orchard.yaml experiment.train_device=auto": "takes a large machine; a small one follows it",
}

# With 16 frames an iteration, a checkpoint comes at every 40th, as it does by default.
SHRUNK = [
    *SMALL_BATCHES,
    "task.max_steps=4",
    "experiment.checkpoint_interval=640",
    "experiment.keep_checkpoints_num=null",
]
RUNNING = f"""
marltui() {{
    [[ $1 != launch ]] || set -- "${{@/#seed=range(*)/seed=0}}" {shlex.join(SHRUNK)}
    # No later command uses a run that has no name.
    [[ $1 != launch || $* != *"--name paths"* ]] || set -- "$@" experiment.max_n_iters=1
    [[ $1 != launch || $* != *meet.yaml* ]] || set -- "$@" experiment.max_n_iters=3
    [[ $1 != launch || $* == *--name* ]] || set -- "$@" experiment.max_n_iters=1 --wait
    {shlex.quote(sys.executable)} -m marltui "$@"
}}
"""
SPLITTING = r"""
marltui() { { printf '%s\0' "$@"; echo; } >&2; echo RUN; }
"""
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [code for language, code in FENCED.findall(page.read_text()) if language in languages]


def commands(page):
    for language, code in FENCED.findall(page.read_text()):
        for line in code.replace("\\\n", "").splitlines():
            typed = line.startswith("$ ") or language == "sh"
            if typed and re.match(r"(\$ |.*&& )?marltui ", line):
                yield line.removeprefix("$ ")


def bash(functions, line):
    command = ["bash", "-eo", "pipefail", "-c", "pip() { :; }" + functions + line]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def parse(line):
    """Raises what the CLI would for bad usage or a bad config."""
    calls = bash(SPLITTING, line).stderr.splitlines()
    assert len(calls) == line.count("marltui "), line
    for call in calls:
        name, *arguments = call.split("\0")[:-1]
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if name in ("launch", "plan"):
            read = expand if given.get("multirun") else compose
            read(given["overrides"] or [], given["config"] and Path(given["config"]))


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A reader's folder and home, with the files that the commands name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_API_KEY", "made-up")  # a page exports it
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("examples").symlink_to(EXAMPLES)
    Path(".config/fish/completions").mkdir(parents=True)
    for folder in ("outputs/2026-03-01/09-30-00", "multirun/2026-03-02/0"):
        shutil.copytree(ROOT / "tests" / "reports" / "benchmarl", folder)
    for name, language in (("meet.py", "python"), ("meet.yaml", "yaml")):
        Path(name).write_text(*blocks(ROOT / "docs" / "tutorial.md", language))


@pytest.mark.timeout(1500)
def test_the_commands_work_and_so_does_the_python_that_follows_them(desk, monkeypatch):
    for page in PAGES:
        for line in commands(page):
            parse(line)
            if not any(re.search(pattern, line) for pattern in ONLY_PARSED):
                done = bash(RUNNING, line)
                assert done.returncode == 0, f"{page.name}: {line}\n{done.stdout}{done.stderr}"
        for run in all_runs():  # so that they leave the cores to the next page
            if run.status().state is State.RUNNING:
                carry_out(run, Pause())

    states = {run.id: run.status().state for run in all_runs()}
    assert not any(state.ended_badly for state in states.values())
    assert [states[name] for name in ("study-0", "study-1", "qmix", "baseline")] == ["finished"] * 4
    assert [states[name] for name in ("tag", "farsighted", "dico")] == ["paused"] * 3

    with_torch, with_onnx = blocks(ROOT / "docs" / "other-tools.md", "python")
    exec(with_torch, names := {})
    assert names["action"].shape == (1, 2)
    compile(with_onnx, "other-tools.md", "exec")  # test_export.py runs such a file

    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(*blocks(ROOT / "docs" / "recordings.md", "python"), {})
    assert Path("paths.png").stat().st_size

    monkeypatch.setattr(marltui, "launch", partial(marltui.launch, *TINY))
    for code in blocks(ROOT / "docs" / "python.md", "python"):
        exec(code, names)
    assert names["run"].status()["groups"]["agents"]["share_policy_params"] is False
    assert names["policy"].agents == ["agent_0", "agent_1", "agent_2"]


def test_the_model_trains_and_the_schedule_composes(desk):
    from tests.learner.support import iterate, trainer_for

    [model] = blocks(ROOT / "docs" / "own-code.md", "python")
    (file := Path("small.py").absolute()).write_text(model)
    overrides = [*SMALL_BATCHES, f"model={file}:Small", "model.kwargs.width=128"]
    [row] = iterate(trainer_for(compose(overrides)))
    assert row["update_ratio/agent/policy.body"] > 0

    schedule = next(x for x in blocks(ROOT / "docs" / "steering.md", "yaml") if "schedule:" in x)
    (file := Path("schedule.yaml")).write_text(schedule)
    assert [entry.iteration for entry in compose([], file).schedule] == [50, 80, 90, 120]


def test_the_algorithm_and_the_callbacks_train(desk, described_in_this_process):
    from tests.learner.algorithms.test_games import greedy_return
    from tests.learner.support import iterate, make_trainer

    whole, _ = blocks(ROOT / "docs" / "own-algorithm.md", "python")
    Path("a2c.py").write_text(whole)
    assert greedy_return(["algorithm=a2c.py:A2c", *game("Cue")], 8) == 2

    Path("mine.py").write_text("\n".join(blocks(ROOT / "docs" / "callbacks.md", "python")))
    trainer = make_trainer(
        "callbacks=[{name:mine.py:WarmUp,kwargs:{iterations:1}},mine.py:SmallOutputs,mine.py:Speed]",
        "experiment.evaluation_interval=1",
    )
    [row] = iterate(trainer)
    assert row["custom/speed/agent"] > 0
    assert (row["custom/shared"], row["loss/agent/small_outputs"] > 0) == (1, True)
    assert [str(each.command) for each in trainer.callbacks.asked] == ["share off"]


def test_the_page_on_algorithms_has_every_public_name():
    from marltui import algorithms

    page = (ROOT / "docs" / "own-algorithm.md").read_text()
    assert [name for name in algorithms.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_each_command_has_examples_in_its_help_that_parse(desk):
    for name, command in typer.main.get_command(app).commands.items():
        examples = re.findall(r"^ +(marltui .*)", command.help, re.MULTILINE)
        assert any(f"marltui {name}" in line for line in examples)
        for line in examples:
            parse(line)


def test_the_readme_lists_every_extra_and_page_and_no_page_installs_another_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras, readme = set(project["optional-dependencies"]), FIRST[0].read_text()
    table = readme.partition("| Extra | For |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`(?=,| \|.*\|)", table)) == extras
    for page in PAGES:
        assert page == FIRST[0] or f"(docs/{page.name})" in readme
        for listed in re.findall(r"install '\.\[(.*?)\]'", page.read_text()):
            assert set(listed.split(",")) <= extras


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
