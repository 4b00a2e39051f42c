import re
from pathlib import Path

import pytest

import marltui.tui
from marltui.config.commands import Freeze
from marltui.tui import keys
from tests.support import until
from tests.tui.support import after, dashboard, on_another_host, trained_run, update_progress

ROOT = Path(__file__).parents[2]


def as_markdown():
    """The table in docs/dashboard.md."""
    lines = ["| | Key | Does |", "|---|---|---|"]
    for title, section in keys.SECTIONS.items():
        for key in section:
            heading = f" **{title}** " if key is section[0] else " "
            lines.append(f"|{heading}| {' '.join(f'`{x}`' for x in key.labels)} | {key.help} |")
    return "\n".join(lines)


def test_the_manuals_table_is_this_one():
    assert as_markdown() in (ROOT / "docs" / "dashboard.md").read_text()


def test_every_key_does_something_and_everything_has_a_key():
    sources = (path.read_text() for path in Path(marltui.tui.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"def do_(\w+)", "".join(sources))) == {key.action for key in keys.KEYS}


def test_no_key_is_one_that_terminals_and_multiplexers_take():
    names = {name for key in keys.KEYS for name in key.keys.split()}
    assert {name for name in names if name.startswith(("alt+", "ctrl+"))} == {"ctrl+c", "ctrl+t"}


async def test_the_help_lists_every_key():
    async with dashboard(size=(150, 50)) as app:
        text = await after(app, "?")
    assert [key.help for key in keys.KEYS if key.help not in text] == []


@pytest.mark.parametrize(
    ("typed", "shown"),
    [("kill", "Kill a?"), ("health", "red update ratio"), ("blue/crit", "loss/blue/critic")],
)
async def test_the_palette_does_what_a_key_would_or_goes_to_a_metric(typed, shown):
    async with dashboard(trained_run("a")) as app:
        text = await after(app, ":", *typed, "enter")
    assert shown in text
    assert "Commands" not in text


@pytest.mark.parametrize("typed", [["F"], ["s", "enter"], ["e", "1", "enter"]], ids=lambda x: x[0])
async def test_a_change_that_would_drop_unsaved_iterations_asks_first(typed):
    update_progress(run := trained_run("a"), saved_iteration=40)
    async with dashboard(run) as app:
        assert "a starts again from iteration 40" in await after(app, *typed)
        await after(app, "escape")
    assert run.lifecycle().attempt == 1


async def test_read_only_turns_off_the_keys_that_act_everywhere():
    async with dashboard(trained_run("a"), read_only=True) as app:
        before = await after(app)
        assert "Read-only" in before
        assert "p pause" not in before
        assert await after(app, *(key.keys for key in keys.SECTIONS[keys.ACTING])) == before
        assert await after(app, "w", "v") == before  # they would import its code
        assert "Nothing here matches" in await after(app, ":", *"kill", "enter")


async def test_the_palette_has_a_form_for_a_command_without_a_key():
    run = on_another_host(trained_run("a"))
    async with dashboard(run) as app:
        form = await after(app, ":", *"unfreeze:", "enter")
        assert "Let a frozen group learn again" in form
        assert "unfreeze needs a group" in await after(app, "enter")
        await after(app, *"red", "enter")
        [request] = await until(run.mailbox.pending)
    assert request.command == Freeze(group="red", frozen=False)
