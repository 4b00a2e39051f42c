"""A live command is defined once, and every way of sending one takes it from there."""

import json

import pytest
import typer

import marltui
from marltui.cli.app import app
from marltui.client.commands import carry_out
from marltui.config.commands import KINDS, VERBS, Pause, Resume, Share, Unknown
from marltui.config.composing.compose import compose
from marltui.config.schedule import entry_for
from marltui.errors import UsageError
from tests.support import stored_run


@pytest.mark.parametrize("name", VERBS)
def test_each_verb_is_a_command_and_a_method(name):
    parameters = {each.name for each in typer.main.get_command(app).commands[name].params}
    after_the_runs = {"overrides", "sharing"}
    assert parameters >= {"references", *VERBS[name].signature.parameters} - after_the_runs
    assert callable(getattr(marltui.Run, name))


def test_a_verb_reads_text_and_names_what_is_wrong_with_it():
    share = VERBS["share"].from_text({"sharing": "a,b/c", "group": "red", "merge": None})
    assert share == Share(sharing=[["a", "b"], ["c"]], group="red")
    assert VERBS["pause"].from_text({"release": "yes"}) == Pause(release=True)
    with pytest.raises(UsageError, match="release=maybe: "):
        VERBS["pause"].from_text({"release": "maybe"})
    with pytest.raises(UsageError, match="freeze needs a group"):
        VERBS["freeze"].from_text({})


def test_a_schedule_holds_each_command_that_says_it_can():
    given = "schedule=[{iteration:1,share:off},{iteration:2,set:{experiment.lr:0.1},group:agent},"
    entries = compose([given + "{iteration:3,freeze:false,group:agent}]"]).schedule
    assert [entry_for(entry.iteration, entry.command) for entry in entries] == [
        {"iteration": 1, "share": False, "merge": "distill"},
        {"iteration": 2, "set": {"experiment.lr": 0.1}, "group": "agent"},
        {"iteration": 3, "freeze": False, "group": "agent"},
    ]
    assert {entry.command.name for entry in entries} == {
        name for name, kind in KINDS.items() if kind.schedule_field
    }


def test_options_that_are_not_used_are_not_sent():
    request = (run := stored_run("a")).mailbox.send(Resume())
    sent = json.loads((run.path / "commands" / f"{request.id}.json").read_text())
    assert sent["command"] == {"name": "resume"}


def test_a_learner_refuses_a_command_or_an_option_of_a_newer_viewer(start_run):
    run = start_run()
    carry_out(run, Pause())
    newer = [Unknown(name="anneal", over=5), Unknown(name="resume", slowly=True)]
    for command in newer:
        answer = carry_out(run, command)
        assert (answer.kind, answer.command) == ("refused", command.model_dump())
        assert "doesn't know that command" in answer.message
    assert run.status().state == "paused"

    marltui.Run(run.id).stop()
    assert "doesn't know that command" in carry_out(run, newer[0]).message
    assert run.status().state == "stopped"
