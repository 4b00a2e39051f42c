import os
import stat
from pathlib import Path

import pytest

from marltui.client.commands import carry_out
from marltui.config.commands import Checkpoint, Stop
from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError, UsageError
from tests.cli.support import marltui
from tests.learner.support import iterate, make_trainer
from tests.support import game, stored_run

LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\n# " + "x" * 300_000, "over 256 KiB"),
        ("seed: " + "[" * 5000, "line 1: nested more than 20 deep"),
        (LAUGHS, "line 5: more than 10,000 keys and values"),
        ("seed: &loop [*loop]", "more than 10,000"),
        ("".join(f"k{n + 1}: ${{k{n}}}${{k{n}}}\n" for n in range(60)), "20 interpolations"),
        ("seed: 1\nexperiment:\n  lr: [1\n  gamma: 2", "line 4"),
        ("defaults: [" + "other, " * 100 + "]", "64 files at most"),
    ],
    ids=["size", "depth", "aliases", "cycle", "interpolations", "broken", "includes"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, message):
    (tmp_path / "other.yaml").write_text("seed: 1")
    (file := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        compose([], file)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seed=" + "[" * 500], "nested more than 20 deep"),
        (["a." * 500 + "b=1"], "nested more than 20 deep"),
        (["seed=" + "1" * 20_000], "over 10,000 characters"),
        (["experiment.gamma=5"], "experiment.gamma"),
        (["experiment.on_policy_minibatch_size=4000"], "is above"),
        (["algorithm=iql", "experiment.off_policy_memory_size=10"], "is above"),
        (["+experiment.gama=0.5"], "Did you mean experiment.gamma"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_overrides_past_a_limit_or_at_odds_are_refused(overrides, message):
    with pytest.raises(UsageError, match=message):
        compose(overrides)


def test_networks_that_cannot_fit_are_refused_before_they_are_allocated():
    with pytest.raises(UsageError, match="weights alone take 7450"):
        make_trainer("model.num_cells=[1000000,1000000]")


def test_an_observation_of_the_wrong_shape_is_named():
    trainer = make_trainer(*game("Troubled"), "task.kwargs.sees_from=2")
    with pytest.raises(MarltuiError, match=r"\(3,\).*\(1,\)"):
        iterate(trainer)


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "last", "-x", "", "taken"])
def test_an_unsafe_or_taken_name_is_refused(name, home):
    stored_run("taken")
    marltui("launch", f"--name={name}", expect=2)
    assert [path.name for path in home.iterdir()] == ["taken"]


def test_rm_deletes_nothing_outside_the_folder(tmp_path, home):
    (outside := tmp_path / "outside").mkdir()
    (outside / "precious").touch()
    run = stored_run("linked")
    (run.path / "checkpoints").symlink_to(outside)
    (run.path / "metrics" / "file").symlink_to(outside / "precious")
    marltui("rm", outside, "--yes", expect=2)
    marltui("rm", "linked", "--yes")
    assert (list(home.iterdir()), (outside / "precious").exists()) == ([], True)


@pytest.mark.parametrize("shared", [False, True])
def test_only_its_owner_can_write_a_run_unless_asked(start_run, shared):
    earlier = os.umask(0)
    try:
        run = start_run(f"launcher.group_writable={shared}", "experiment.loggers=[csv]")
        carry_out(run, Checkpoint())
        carry_out(run, Stop())
    finally:
        os.umask(earlier)
    modes = {path: path.stat().st_mode for path in (run.path, *run.path.rglob("*"))}
    assert not [path for path, mode in modes.items() if mode & stat.S_IWOTH]
    assert not [path for path, mode in modes.items() if bool(mode & stat.S_IWGRP) != shared]

    [setting] = run.provenance().settings
    assert setting.packages["vmas"].startswith("1.5")
    assert (setting.git is not None) == (Path.cwd() / ".git").exists()


def test_text_in_csv_stays_text():
    stored_run("sly", [{"=HYPERLINK(1)": -1.5}])
    assert (
        marltui("metrics", "sly", "--format", "csv").stdout == "iteration,'=HYPERLINK(1)\n1,-1.5\n"
    )
