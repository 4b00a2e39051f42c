import os
import time

import pytest

from marltui.errors import MarltuiError, UsageError
from marltui.runs.control.lifecycle import (
    Lifecycle,
    Training,
)
from marltui.runs.home import all_runs, find_run, make_run_folder
from marltui.runs.state.records import State
from marltui.runs.storage.lock import take_lock
from tests.support import stored_run


def test_a_run_is_found_by_id_prefix_last_or_path(tmp_path):
    stored_run("calm-otter", created=3)
    stored_run("calm", created=1)
    moved = stored_run("brisk-vole").path.rename(tmp_path / "elsewhere")
    assert [find_run(name).id for name in ("calm", "calm-o", "last")] == [
        "calm",
        "calm-otter",
        "calm-otter",
    ]
    assert find_run(str(moved)).status().state is State.FINISHED
    with pytest.raises(UsageError, match="could be calm or calm-otter"):
        find_run("cal")
    with pytest.raises(UsageError, match="Did you mean calm-otter"):
        find_run("calm-ottre")


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".hidden", "last", "taken"])
def test_an_unsafe_or_taken_name_is_refused(name, home):
    stored_run("taken")
    with pytest.raises(UsageError):
        make_run_folder(name)
    assert [path.name for path in home.iterdir()] == ["taken"]


def test_on_its_own_host_a_run_lives_as_long_as_its_lock():
    run = stored_run("a")
    run.write_lifecycle(Lifecycle(Training()))
    lock = take_lock(run.lock_path)
    assert run.status().state is State.RUNNING
    assert take_lock(run.lock_path) is None
    with pytest.raises(MarltuiError, match="is live"):
        run.remove()
    os.close(lock)
    assert run.status().state is State.LOST


@pytest.mark.parametrize(("silence", "state"), [(5, State.RUNNING), (600, State.LOST)])
def test_on_another_host_it_lives_as_long_as_its_heartbeat(silence, state):
    run = stored_run("a")
    run.write_lifecycle(Lifecycle(Training(), host="node-1", heartbeat=time.time() - silence))
    assert run.status().state is state


def test_a_damaged_or_newer_run_says_so_and_hides_no_other():
    (stored_run("damaged").path / "learner.json").write_text("{")
    stored_run("fine")
    (stored_run("newer").path / "run.json").write_text('{"format_version": 99}')
    damaged, fine, newer = (run.status() for run in all_runs())
    assert "learner.json is damaged" in damaged.error
    assert fine.state is State.FINISHED
    assert "format 99" in newer.error


def test_removing_a_linked_run_leaves_what_it_points_to(tmp_path, home):
    target = stored_run("a").path.rename(tmp_path / "kept")
    (home / "link").symlink_to(target)
    find_run(str(home / "link")).remove()
    assert list(home.iterdir()) == []
    assert (target / "run.json").exists()


def test_another_tools_folder_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(UsageError, match="There is no run"):
        find_run(str(tmp_path))
