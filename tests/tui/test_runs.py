"""The list of runs."""

import re
import threading

import pytest

from marltui.config.commands import Checkpoint, Kill, Pause
from marltui.hardware.readings import Sensor
from marltui.runs.home import find_run
from marltui.runs.run import Run
from marltui.runs.state.findings import Finding
from marltui.tui.feeds.runs import RunsFeed
from tests.support import stored_run, until
from tests.tui.support import (
    SATURATED,
    after,
    dashboard,
    history,
    on_another_host,
    press,
    see,
    update_progress,
)


def listed(text):
    return re.findall(r"^[› ][!* ]\w+-(\w+) ", text, re.MULTILINE)


def pending(name):
    return [request.command for request in find_run(name).mailbox.pending()]


async def test_an_empty_list_says_what_to_press_and_takes_up_new_runs():
    async with dashboard() as app:
        await see(app, "n starts one")
        stored_run("older", history(["red"]), created=1)
        stored_run("newer", created=2)
        await see(app, "0 of 2 runs live")
        assert "older  ✓ finished  mappo · vmas/simple_tag" in await after(app, "g", "j", "enter")
        assert "0 of 2 runs live" in await after(app, "q")


async def test_runs_that_need_attention_come_first_and_other_orders_are_a_key_away(every_state):
    async with dashboard() as app:
        text = await after(app)
        assert "3 need attention" in text
        assert listed(text) == ["otter", "ibex", "vole", "finch", "wren", "heron"]
        by_name = ["vole", "wren", "heron", "otter", "ibex", "finch"]
        assert listed(await after(app, ">")) == by_name
        assert listed(await after(app, "r")) == by_name[::-1]
        text = await after(app, "r", *"<<<<<")
        assert ("by score" in text, listed(text)[:3]) == (True, ["heron", "wren", "otter"])


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("SATUR", ["otter"]),
        ("paused", ["wren"]),
        ("!- !", []),
        ("ed !fail", ["otter", "ibex", "wren", "heron"]),
    ],
)
async def test_the_filter_looks_at_names_states_and_findings(query, found, every_state):
    async with dashboard() as app:
        assert listed(await after(app, "/", *query, "enter")) == found
        assert len(listed(await after(app, "escape"))) == 6


async def test_a_finding_shows_as_it_arises_and_goes_when_it_clears():
    run = on_another_host(stored_run("a-run", history(["red"])))
    remark = Finding(rule="remark", severity="info", message="Nothing much.", fix="None.")
    async with dashboard() as app:
        update_progress(run, findings=[SATURATED, remark])
        assert "1 needs attention" in await after(app)
        assert "96% of its units" in await after(app, "enter")
        update_progress(run, findings=[remark])
        assert "96% of its units" not in await after(app)
        assert "Nothing much." in await after(app, "7")
        assert "needs attention" not in await after(app, "escape")


async def test_the_cursor_stays_on_its_run_when_the_order_changes():
    runs = [on_another_host(stored_run(f"run-{n}", created=n)) for n in (1, 2)]
    async with dashboard() as app:
        update_progress(runs[0], findings=[SATURATED])
        assert listed(await after(app)) == ["1", "2"]
        assert "Kill run-2?" in await after(app, "K")


async def test_keys_act_on_all_the_marked_runs_and_a_dangerous_one_names_them():
    for number in (1, 2, 3):
        on_another_host(stored_run(f"run-{number}", created=number))
    async with dashboard() as app:
        await press(app, " ", "j", " ", "c", "p")
        await until(lambda: pending("run-1") == pending("run-3") == [Checkpoint(), Pause()])
        text = await after(app, "K")
        assert "Kill 2 runs?" in text
        assert "run-3, run-1" in text
        await press(app, "escape", "T", "escape", "K", "enter")
        await until(lambda: pending("run-1")[2:] == pending("run-3")[2:] == [Kill()])

        for name, applied in (("run-1", True), ("run-3", False)):
            mailbox = find_run(name).mailbox
            mailbox.answer(mailbox.pending()[-1], 0, "as it pleased", applied=applied)
        await see(app, "refused by 1 of 2 runs: run-3, kill: as it pleased")
    assert pending("run-2") == []


async def test_a_command_is_sent_although_the_next_key_quits():
    on_another_host(stored_run("a-run"))
    async with dashboard() as app:
        app.session.press("p")
        app.session.press("q")
        await until(lambda: app.return_code == 0)
        assert pending("a-run") == [Pause()]


async def test_marked_runs_overlay_with_the_settings_that_differ(every_state):
    async with dashboard(size=(120, 40)) as app:
        for keys in (["G", "k", " ", " "], ["o"]):
            text = await after(app, *keys)
            assert re.search(r"Run +lr *\n A calm-wren +0.0003 *\n B done-heron +0.0001", text)
            assert "return/red A 17.2  B 19.3" in text
        assert "grad_norm/blue A" in await after(app, "/", *"grad blue !layer")


async def test_pasted_text_is_never_taken_for_commands():
    on_another_host(stored_run("a-run"))
    async with dashboard() as app:
        app.session.paste("pcK\n")
        await press(app, "/")
        app.session.paste("a-\x1brun\n")
        assert "/a-run shows 1" in await after(app)
    assert pending("a-run") == []


async def test_keys_are_answered_while_the_disk_and_nvml_hang(monkeypatch, every_state):
    stuck, released = set(), threading.Event()

    def hanging(read):
        def hang(self):
            stuck.add(read)
            released.wait()
            return read(self)

        return hang

    try:
        async with dashboard() as app:
            monkeypatch.setattr(Run, "status", hanging(Run.status))
            monkeypatch.setattr(Sensor, "read", hanging(Sensor.read))
            await until(lambda: len(stuck) == 2)
            await press(app, "G", "enter")
            await see(app, "done-heron  ✓ finished  mappo")
            await press(app, "?")
            await see(app, "show every key")
    finally:
        released.set()


def test_many_ended_runs_are_looked_at_in_turn_and_a_watched_one_at_once(monkeypatch):
    monkeypatch.setattr("marltui.tui.feeds.runs.ENDED_RUNS_A_POLL", 1)
    runs, feed = [stored_run(name) for name in "abc"], RunsFeed()
    feed.poll()
    for run in runs[1:]:
        on_another_host(run)

    def live(*watched):
        return [name for name, entry in feed.poll(watched).items() if not entry.status.state.ended]

    assert [live("c"), live()] == [["c"], ["b", "c"]]


async def test_a_marked_or_selected_run_may_be_removed(every_state):
    async with dashboard() as app:
        await after(app, "G", "k", " ", " ", "k", "k", " ", "G")
        find_run("done-heron").remove()
        text = await after(app)
        assert ("2 marked" in text, "done-heron" in text) == (True, False)


def test_an_ended_run_is_read_again_only_once_it_has_been_touched():
    run, feed = stored_run("a"), RunsFeed()
    first = feed.poll()["a"]
    assert feed.poll()["a"] is first
    on_another_host(run)
    assert feed.poll()["a"].status.state == "running"
