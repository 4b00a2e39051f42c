from pathlib import Path

from marltui.client.pending import PendingCommand
from marltui.config.commands import Checkpoint, Pause, Share
from marltui.runs.history.events import Event
from tests.support import stored_run


def test_commands_wait_in_order_until_they_are_answered():
    run = stored_run("a")
    first = run.mailbox.send(Share(sharing=[["x", "y"], ["z"]], group="red"))
    second = run.mailbox.send(Pause())
    (run.path / "commands" / "1-abc.json").write_text("not a command")
    assert run.mailbox.pending() == [first, second]

    run.mailbox.answer(first, 3, "no such agent", applied=False)
    assert run.mailbox.pending() == [second]
    [event] = run.events.read()
    assert (event.kind, event.iteration, event.command_id) == ("refused", 3, first.id)
    assert event.message == "share x,y/z for red: no such agent"


def test_a_command_is_found_while_the_folders_listing_is_stale(monkeypatch):
    run = stored_run("a")
    request = run.mailbox.send(Pause())
    monkeypatch.setattr(Path, "glob", lambda *_: [])
    assert run.mailbox.pending() == [request]


def test_a_command_that_a_run_ended_before_is_refused_and_withdrawn():
    run = stored_run("a")
    answer = PendingCommand(run, Checkpoint()).wait()
    assert (answer.kind, answer.message) == ("refused", "checkpoint: the run is finished")
    assert run.mailbox.pending() == []


def test_half_a_line_in_the_event_log_costs_no_other_event():
    run = stored_run("a")
    tail = run.events.tail()
    run.events.append(Event(iteration=1, kind="notice", message="one"))
    with (run.path / "events.jsonl").open("a") as log:
        log.write('{"iteration": 2, "ki')
    assert [event.message for event in tail.read()] == ["one"]
    run.events.append(Event(iteration=3, kind="notice", message="three"))
    assert [event.message for event in tail.read()] == ["three"]
