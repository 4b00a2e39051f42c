"""A sweep in the list of runs."""

import sys

from marltui.runs.control.lifecycle import (
    Ended,
)
from marltui.runs.state.records import Ending, State
from tests.launchers.support import queued_sweep, states
from tests.support import stored_run, until
from tests.tui.support import after, dashboard, press, see


def fail(run):
    ending = Ending(state=State.FAILED, error="the simulator broke")
    run.write_lifecycle(run.lifecycle().to(Ended(ending)))


async def test_a_sweep_is_one_row_that_opens_and_a_filter_looks_inside():
    stored_run("loner")
    with queued_sweep("study") as (_, runs):
        fail(runs[1])
        async with dashboard() as app:
            await see(app, "2 queued, 1 failed; Enter opens")
            text = await after(app)
            assert ("study/" in text, "study-0" in text, "loner" in text) == (True, False, True)
            assert "study is a sweep" in await after(app, "f")
            text = await after(app, "enter")
            assert "loner" not in text
            assert text.index("study-0") < text.index("study-1") < text.index("study-2")
            assert "2 queued" in text
            assert "study/" in await after(app, "escape")
            text = await after(app, "/", *"seed=2", "enter")
            assert ("study-2" in text, "study-0" in text) == (True, False)


async def test_keys_on_a_folded_sweep_act_on_its_live_runs():
    with queued_sweep("study") as (_, runs):
        fail(runs[1])
        async with dashboard() as app:
            await see(app, "study/")
            await press(app, "p")
            await see(app, "2 paused, 1 failed")
            await press(app, "p")
            await see(app, "2 queued, 1 failed")
            assert "3 marked" in await after(app, "space")
            assert "Kill 2 runs?" in await after(app, "escape", "K")
            await press(app, "enter")
            await until(lambda: states(runs) == ["stopped", "failed", "stopped"])


def test_attach_opens_on_a_sweeps_runs(terminal):
    with queued_sweep("study"):
        viewer = terminal(sys.executable, "-m", "marltui", "attach", "study")
        viewer.see(r"study-2 +○ queued +seed=2 +waits for a core")
