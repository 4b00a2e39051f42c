import threading
from types import SimpleNamespace

import pytest

from marltui.config.commands import Checkpoint, Pause, Resume
from marltui.learner.runtime.controls import Controls
from marltui.learner.runtime.reporter import Reporter
from tests.support import stored_run, wait_for


@pytest.fixture
def run():
    return stored_run("a")


@pytest.fixture
def controls(run):
    return Controls(
        run.mailbox, Reporter(run), SimpleNamespace(beat=lambda: None, reason_to_stop=lambda: None)
    )


def in_thread(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def test_a_pause_holds_at_a_safe_point_and_stops_the_clock(run, controls):
    run.mailbox.send(Pause())
    learner = in_thread(controls.safe_point)
    wait_for(lambda: controls._seconds_held > 0.3)
    assert learner.is_alive()
    assert run.progress().paused
    run.mailbox.send(Resume())
    learner.join()
    assert [event.message for event in run.events.read()] == ["pause: paused", "resume: running"]


def test_a_paused_learner_finishes_its_iteration_for_a_command_and_holds_again(run, controls):
    checkpoint = run.mailbox.send(Checkpoint())
    run.mailbox.send(Pause())
    controls.safe_point()  # returns, though the pause has been answered ahead of the checkpoint
    assert [event.message for event in run.events.read()] == ["pause: paused"]

    commands = controls.between_iterations()
    assert next(commands) == checkpoint
    run.mailbox.answer(checkpoint, 1, "saved", applied=True)
    learner = in_thread(lambda: list(commands))
    wait_for(lambda: controls._seconds_held > 0)
    assert learner.is_alive()
    run.mailbox.send(Resume())
    learner.join()
