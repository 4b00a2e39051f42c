import shutil
from itertools import accumulate

import psutil
import pytest

from marltui import api
from marltui.client.commands import broadcast
from marltui.config.commands import Kill
from marltui.config.composing.sweep import expand
from marltui.errors import UsageError
from marltui.hardware.cores import allowed_cores
from marltui.launchers.local import claims
from marltui.runs.home import all_runs, find_run, find_runs, make_run_folder, make_sweep_folders
from tests.launchers.support import queued_sweep, states
from tests.support import TINY, game, marltui, marltui_json, stored_run, wait_for


@pytest.fixture(autouse=True)
def _leave_none_queued(home):
    yield
    list(broadcast(all_runs(), Kill()))


def dispatchers(home):
    """Each process that dispatches, without the parent that would replace it."""
    commands = ((each, each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"]))
    found = [each for each, words in commands if {"marltui.studies", str(home)} < {*words}]
    return [each for each in found if each.parent() in found]


def most_at_once(runs):
    """From when each one's supervisor first looked around, to its last event."""
    starts = [(run.provenance().settings[0].time, 1) for run in runs]
    ends = [(run.events.read()[-1].time, -1) for run in runs]
    return max(accumulate(step for _, step in sorted(starts + ends)))


@pytest.mark.skipif(allowed_cores() < 2, reason="needs two cores")
@pytest.mark.timeout(900)
def test_twelve_runs_go_through_two_at_a_time_past_a_kill_and_a_failure(tmp_path, home):
    (gate := tmp_path / "gate").touch()
    steps = ",".join(str(10 if number == 3 else 1000 + number) for number in range(12))
    env = [*game("Troubled"), f"task.kwargs.hangs_on={gate}", f"task.kwargs.raises_at={steps}"]
    limits = ["experiment.max_n_iters=4", "launcher.max_parallel=2", "experiment.final_episodes=0"]
    ids = marltui("launch", "-m", *TINY, *env, *limits, "--name", "s", "--detach").stdout.split()
    assert ids == [f"s-{number:02}" for number in range(12)]

    runs = find_runs(["s"])
    wait_for(lambda: states(runs[:2]) == ["running"] * 2)
    assert {(x["state"], x["activity"]) for x in marltui_json("status", "s")[2:]} == {
        ("queued", "waits for another run to end (launcher.max_parallel=2)")
    }
    [dispatcher] = dispatchers(home)
    dispatcher.kill()  # which is replaced
    psutil.Process(runs[1].status().pid).kill()
    gate.unlink()

    assert "s-03 failed. RuntimeError: the simulator broke" in marltui("wait", "s", expect=1).stderr
    assert states(runs) == ["finished"] * 3 + ["failed"] + ["finished"] * 8
    assert "restarting" in [event.kind for event in runs[1].events.read()]
    assert most_at_once(runs) == 2
    assert not dispatchers(home)


def test_a_sweep_is_steered_whole_and_resumes_through_a_new_queue_if_its_own_dies(home):
    limits = ["launcher.max_parallel=1", "experiment.final_episodes=0"]
    first, second = api.sweep(*TINY, "seed=1,2", *limits, name="s")
    answers = marltui_json("share", "s", "off")
    assert [(x["id"], x["kind"]) for x in answers] == [("s-0", "applied"), ("s-1", "queued")]
    first.stop()
    second.wait(iteration=1)
    assert second.status()["groups"]["adversary"]["share_policy_params"] is False
    assert second.status()["changes"][0]["iteration"] == 0

    assert first.resume()["kind"] == "queued"
    [dispatcher] = dispatchers(home)
    dispatcher.parent().kill()
    dispatcher.kill()
    wait_for(lambda: first.status()["state"] == "lost")
    assert "ended before its turn came" in first.status()["error"]
    marltui("stop", "s")

    length = max(run.status()["iteration"] for run in (first, second)) + 2
    answers = marltui_json("resume", "s", f"experiment.max_n_iters={length}")
    assert answers[0]["kind"] == "applied"
    ended = marltui_json("wait", "s")
    assert [(x["state"], x["iteration"]) for x in ended] == [("finished", length)] * 2
    restart = [x["time"] for x in second.events() if x["kind"] == "started"][-1]
    assert first.events()[-1]["time"] < restart


def test_a_fault_that_shows_only_in_one_runs_env_starts_none(home):
    sharing = "experiment.share_policy_params=true,{adversery:false}"
    refusal = marltui("launch", "-m", *TINY, sharing, "--detach", expect=2).stderr
    assert "the run with experiment.share_policy_params={adversery:False}" in refusal
    assert "Did you mean adversary?" in refusal
    assert not list(home.glob("*"))


def test_one_config_is_planned_for_all_that_build_the_same(monkeypatch):
    def sizes_for(_name, configs):
        machine = {"train_device": "cpu", "sampling_device": "cpu", "precision": "fp32"}
        sizes = [{"machine": machine | {"threads": n}, "memory": None} for n in range(len(configs))]
        return {"sizes": sizes, "fault": None}

    monkeypatch.setattr(claims, "run_job", sizes_for)
    variants = expand(["model.num_cells=[8],[9]", "seed=0,1", "experiment.lr=0.1,0.2"])
    assert [size.machine.threads for size in claims.sizes_of(variants)] == [0] * 4 + [1] * 4


def test_queued_runs_are_paused_stopped_and_removed_without_ever_starting(home):
    with queued_sweep("study") as (_, runs):
        assert "waits for a core" in marltui("status", "study-0").stdout
        assert "the run is queued" in marltui("checkpoint", "study-0", expect=1).stderr
        marltui("stop", "study-0")
        assert [answer["id"] for answer in marltui_json("pause", "study")] == ["study-1", "study-2"]
        assert "study: 2 paused, 1 stopped" in marltui("status", "study").stdout
        marltui("rm", "study-1", "--yes")
        assert "add --yes" in marltui("rm", "study", expect=1).stderr
        assert runs[2].status().state == "paused"
        assert len(marltui_json("rm", "study", "--yes")) == 2
    assert not all_runs()


def test_a_sweep_is_found_by_name_and_keeps_that_to_itself(home):
    def found(*names):
        return [run.id for run in find_runs(names)]

    with queued_sweep("study"):
        stored_run("study-7")
        shutil.copytree(home / "study-1", home / "copy-1")
        assert found("copy", "study", "study-1") == ["copy-1", "study-0", "study-1", "study-2"]
        assert found("stu") == found("study")
        assert find_run("copy-1").status().state == "lost"
        with pytest.raises(UsageError, match="could be"):
            found("study-")
        with pytest.raises(UsageError, match="is a sweep"):
            find_run("study")
        for make in (make_run_folder, lambda name: make_sweep_folders(name, 20)):
            with pytest.raises(UsageError, match="is taken"):
                make("study")
    stored_run("other-1")
    with pytest.raises(UsageError, match="other-1 is taken"):
        make_sweep_folders("other", 2)
    assert not (home / "other-0").exists()
