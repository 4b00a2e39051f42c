import math
import os
import random
import socket
import time

import numpy as np
import pytest
from marltui.tui.widgets.plot import thin

from marltui.runs.lock import take_lock
from marltui.runs.records import Lifecycle, Machine, State
from marltui.tui.app import Dashboard
from tests.hardware.stand_in import GIB, install_gpu
from tests.support import stored_run
from tests.tui.support import screen_text, see

TWO_GROUPS = {"red": ["red_0", "red_1"], "blue": ["blue_0"]}


def history(groups, values=(1.0, 2.0, 4.0)):
    keys = ("return/{}", "loss/{}/objective", "loss/{}/critic", "grad_norm/{}")
    return [
        {key.format(group): value * (n + 1) for n, group in enumerate(groups) for key in keys}
        for value in values
    ]


async def test_both_groups_charts_and_the_keys_fit_at_80_by_24(monkeypatch):
    monkeypatch.setattr("marltui.tui.feed.read_gpus", lambda pid: [])
    app = Dashboard(stored_run("a", history(TWO_GROUPS), groups=TWO_GROUPS))
    async with app.run_test(size=(80, 24)) as pilot:
        await see(app, "iterations 1–3")
        await see(app, "q quit")
        text = screen_text(app)
        for value in (4, 8):
            for title in ("return", "objective loss", "critic loss", "grad norm"):
                assert f"{title} {value}" in text
        assert "No GPU on this machine" in text
        await pilot.press("2")
        await see(app, "red_1")
        await pilot.press("d")
        await see(app, "name: vmas/simple_tag")


@pytest.mark.parametrize(("by_nvml", "shown"), [(2 * GIB, "2.0 GiB"), (None, "512 MiB")])
async def test_gpu_memory_is_the_devices_and_this_runs(monkeypatch, by_nvml, shown):
    install_gpu(monkeypatch, processes=[(os.getpid(), by_nvml)])
    run = stored_run("a", [{"memory/gpu_reserved": GIB / 2}])
    machine = Machine(
        train_device="cuda:0",
        sampling_device="cpu",
        precision="fp32",
        threads=1,
        gpu_uuid="GPU-1234",
    )
    run.write_progress(run.progress().model_copy(update={"machine": machine}))
    host, now = socket.gethostname(), time.time()
    run.write_lifecycle(Lifecycle(attempt=1, host=host, heartbeat=now, learner_pid=os.getpid()))
    lock = take_lock(run.lock_path)
    app = Dashboard(run)
    try:
        async with app.run_test(size=(80, 24)):
            await see(app, f"6.0 of 24.0 GiB, this run {shown}")
    finally:
        os.close(lock)


async def test_a_failed_run_shows_its_cause_as_plain_text():
    error = "ValueError: bad [bold]shape[/] \x1b[2J[/nothing]"
    run = stored_run("a", state=State.FAILED, error=error)
    run.log_path.write_text("Traceback [/oops]\n")
    app = Dashboard(run)
    async with app.run_test(size=(80, 24)) as pilot:
        await see(app, "ValueError: bad [bold]shape[/] [/nothing]")
        await pilot.press("l")
        await see(app, "Traceback [/oops]")


async def test_a_missing_return_is_explained():
    app = Dashboard(stored_run("a", [{"grad_norm/red": 1.0}]))
    async with app.run_test(size=(80, 24)):
        await see(app, "no episode has")


async def test_the_selected_group_is_charted_and_offered_for_sharing():
    groups = {name: [f"{name}_0", f"{name}_1"] for name in ("one", "two", "three")}
    app = Dashboard(stored_run("a", history(groups), groups=groups))
    async with app.run_test(size=(80, 24)) as pilot:
        await see(app, "return 4")
        await pilot.press("j", "]")
        await see(app, "return 12")
        await pilot.press("s")
        await see(app, "three is shared")
        assert str(app.screen.chosen()) == "share off for three"


async def test_the_list_opens_a_run_and_q_goes_back():
    app = Dashboard()
    async with app.run_test(size=(80, 24)) as pilot:
        await see(app, "No runs yet")
        stored_run("older", history(["red"]), created=1)
        stored_run("newer", created=2)
        await see(app, "0 of 2 runs live")
        await pilot.press("g", "j", "enter")
        await see(app, "older  ✓ finished  mappo · vmas/simple_tag")
        await pilot.press("q")
        await see(app, "0 of 2 runs live")


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (24, 8)])
async def test_odd_values_and_random_keys_crash_nothing(size):
    values = (0.0, math.nan, math.inf, 1e308, -1e308, 1e-300)
    run = stored_run("a", history(TWO_GROUPS, values), groups=TWO_GROUPS)
    keys = [*"cjkgGldsefuF?[]12345TK", "enter", "escape", "tab", "down", "pagedown"]
    app = Dashboard(run)
    async with app.run_test(size=size) as pilot:
        await see(app, "finished")
        await pilot.press(*random.Random(size[0]).choices(keys, k=60))
        assert app.is_running
    assert run.status().state is State.FINISHED


def test_thinning_keeps_a_spike_and_turns_a_nan_into_a_gap():
    values = np.zeros(3000)
    values[500], values[1500] = 9, math.nan
    columns, thinned = thin(np.arange(3000) // 1000, values)
    assert columns.tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_equal(thinned, [0, 9, math.nan, math.nan, 0, 0])


async def test_resuming_asks_first_when_it_would_drop_iterations():
    run = stored_run("a", history(["red"]), state=State.FAILED, error="It broke.")
    app = Dashboard(run)
    async with app.run_test(size=(80, 24)) as pilot:
        await see(app, "It broke.")
        await pilot.press("p")
        await see(app, "It starts again from scratch. The 3 iterations")
        await pilot.press("escape")
    assert run.lifecycle().attempt == 1


async def test_a_new_run_under_an_old_name_replaces_the_old_ones_charts():
    run = stored_run("a", history(["red"]))
    app = Dashboard(run)
    async with app.run_test(size=(80, 24)):
        await see(app, "iterations 1–3")
        run.remove()
        stored_run("a", history(["red"], [7.0]), created=2)
        await see(app, "return 7")


async def test_a_line_along_the_very_bottom_of_the_charts_is_drawn():
    app = Dashboard(stored_run("a", history(["red"], [9.0, 1.0, 1.0, 1.0])))
    async with app.run_test(size=(80, 24)):
        await see(app, "⣀⣀⣀⣀⣀⣀")
