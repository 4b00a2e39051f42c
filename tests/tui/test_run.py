"""One run's screen."""

import os
import re

import pytest

from marltui.runs.history.metrics import MetricWriter
from marltui.runs.state.records import State
from marltui.tui.feeds.history import HistoryFeed
from tests.hardware.stand_in import install_gpu
from tests.support import stored_run, until
from tests.tui.support import (
    GIB,
    TWO_GROUPS,
    after,
    dashboard,
    history,
    on_another_host,
    on_this_host,
    see,
    trained_run,
)

HOSTILE = "[bold]x[/] \x1b[2J\x1b]0;title\x07[/nothing]\u202e"
AS_TEXT = "[bold]x[/] [/nothing]"


async def test_gpu_memory_and_both_groups_charts_fit_at_80_by_24(monkeypatch):
    install_gpu(monkeypatch, processes=[(os.getpid(), 2 * GIB)])
    run = stored_run("a", history(TWO_GROUPS), groups=TWO_GROUPS)
    with on_this_host(run, "GPU-1234"):
        async with dashboard(run) as app:
            text = await after(app)
    assert "6.0 of 24.0 GiB, this run 2.0 GiB" in text
    for value in (4, 8):
        for title in ("return", "objective loss", "critic loss", "grad norm"):
            assert f"{title} {value}" in text


@pytest.mark.parametrize(
    ("processes", "uuid"),
    [
        ([(os.getpid(), None)], "GPU-1234"),
        ([(1, GIB)], "GPU-1234"),
        ([(os.getpid(), GIB)], "MIG-9"),
    ],
    ids=["wsl", "container", "mig"],
)
async def test_torchs_count_stands_in_where_nvml_cant_give_the_runs_share(
    monkeypatch, processes, uuid
):
    install_gpu(monkeypatch, processes)
    run = stored_run("a", [{"memory/gpu_reserved": GIB / 2}])
    with on_this_host(run, uuid):
        async with dashboard(run) as app:
            await see(app, "6.0 of 24.0 GiB, this run 512 MiB")
            await after(app, "escape")
            await see(app, " 0.5G")


async def test_a_run_on_another_host_shows_that_hosts_readings(monkeypatch):
    install_gpu(monkeypatch)
    run = on_another_host(trained_run("a"))
    async with dashboard(run) as app:
        assert "9.0 of 24.0 GiB, this run 2.0 GiB" in await after(app)
        text = await after(app, "8")
        assert "25% of 32 cores" in text
        assert "5.5 GiB of 21.0 GiB free" in text
        assert re.search(r"train red .* 1.5 s +50%", text)
        (run.path / "readings.json").unlink()
        assert "The supervisor on node-1 hasn't recorded" in await after(app)


async def test_markup_and_escape_codes_stay_text_everywhere():
    run = stored_run("a", [{HOSTILE: 1.0}], State.FAILED, HOSTILE, groups={HOSTILE: [HOSTILE]})
    run.log_path.write_text(f"Traceback {HOSTILE}\n")
    async with dashboard(run, size=(160, 40)) as app:
        for key, times in (("1", 2), ("2", 4), ("l", 2), ("6", 3), ("escape", 3)):
            text = await after(app, key)
            assert text.count(AS_TEXT) >= times
            assert text.replace("\n", "").isprintable()


async def test_the_list_behind_an_attached_run_is_the_last_screen():
    async with dashboard(stored_run("a")) as app:
        assert "q quit" in await after(app, "escape", "escape")
        app.session.press("q")
        await until(lambda: app.return_code == 0)


async def test_a_missing_return_is_explained():
    async with dashboard(stored_run("a", [{"grad_norm/red": 1.0}])) as app:
        await see(app, "no episode has ended")


async def test_a_paused_runs_reason_shows_with_the_way_on():
    run = on_another_host(stored_run("a"), paused=True, activity="the disk is full")
    async with dashboard(run) as app:
        await see(app, "the disk is full; p resumes")


async def test_the_selected_group_is_charted_and_offered_for_sharing():
    groups = {name: [f"{name}_0", f"{name}_1"] for name in ("one", "two", "three")}
    async with dashboard(stored_run("a", history(groups), groups=groups)) as app:
        assert "return 12" not in await after(app)
        assert "return 12" in await after(app, "j", "]")
        assert "three is shared" in await after(app, "s")
        assert str(app.session.dialog.chosen()) == "share off for three"


async def test_a_group_has_one_colour_on_every_screen():
    def colours_of(app, word):
        strips = app.screen._compositor.render_strips()
        return {s.style.color.number for strip in strips for s in strip if s.text.strip() == word}

    async with dashboard(trained_run("a"), size=(120, 40)) as app:
        seen = []
        for key in ("1", "2", "7", "escape"):
            await after(app, key)
            seen.append((colours_of(app, "red"), colours_of(app, "blue")))
    assert seen == [({75}, {215})] * 4


async def test_the_cursor_reads_values_in_a_window_on_any_axis():
    rows = [{"return/red": n * 2.0, "frames": n * 1000, "time": n * 60} for n in range(1, 241)]
    async with dashboard(stored_run("a", rows), size=(120, 30)) as app:
        text = await after(app, "z", "left", "left")
        assert "cursor at 236, iterations 1–240" in text
        assert "return 472" in text
        text = await after(app, *"++++", "left")
        assert "cursor at 235, iterations 226–240" in text
        assert "480┤" in text
        assert "450┤" in text
        assert "cursor at 215, iterations 215–229" in await after(app, "shift+left", "shift+left")
        assert "cursor at 215k, frames 215k–229k" in await after(app, "x")
        assert "cursor at 3h 35m, time" in await after(app, "x")
        assert "iterations 1–240" in await after(app, "x", "escape", *"-----")


async def test_the_heat_map_shows_a_dead_encoder_under_a_live_head_without_colour():
    async with dashboard(trained_run("a", dying=True)) as app:
        text = await after(app, "7")
    encoder, head = (
        re.search(rf"\n policy.{part}.0 +(\S+)", text)[1] for part in ("encoder", "head")
    )
    assert encoder.count("×") == pytest.approx(0.75 * len(encoder), abs=1)
    assert encoder.endswith("×")
    assert set(head) == {"▓", "▒"}


async def test_the_log_follows_its_end_and_can_be_searched():
    run = trained_run("a")
    async with dashboard(run) as app:
        assert "line 80 of" in await after(app, "l")
        with run.log_path.open("a") as log:
            log.write("the newest line\n")
        assert "the newest line" in await after(app)
        text = await after(app, "/", *"7 !17", "enter")
        assert re.findall(r"line (\d+)", text)[:3] == ["7", "27", "37"]


async def test_the_checkpoint_under_the_cursor_is_the_one_forked_or_rolled_back_to():
    async with dashboard(on_another_host(run := trained_run("a"))) as app:
        await after(app, "9")
        assert "› 0001-i30" in await after(app, "j", "f")
        await after(app, "escape", "k", "u", "enter")
        await until(run.mailbox.pending)
    assert [request.command.to for request in run.mailbox.pending()] == ["0002-i60"]


async def test_resuming_asks_first_when_it_would_drop_iterations():
    run = stored_run("a", history(["red"]), state=State.FAILED, error="It broke.")
    async with dashboard(run) as app:
        assert "a starts again from scratch. The 3 iterations" in await after(app, "p")
        await after(app, "escape")
    assert run.lifecycle().attempt == 1


async def test_a_new_run_under_an_old_name_replaces_the_old_ones_charts():
    run = stored_run("a", history(["red"]))
    async with dashboard(run) as app:
        await see(app, "iterations 1–3")
        run.remove()
        stored_run("a", history(["red"], [7.0]), created=2)
        await see(app, "return 7")


async def test_a_damaged_history_is_reported_and_the_rest_still_shows():
    run = trained_run("a")
    (run.metrics_path / "index.json").write_text("{")
    async with dashboard(run, size=(250, 40)) as app:
        await see(app, "index.json is damaged")
        assert "line 80 of" in await after(app, "l")


async def test_a_damaged_config_is_reported_until_it_is_mended():
    run = trained_run("a")
    whole = (path := run.path / "config.yaml").read_text()
    path.write_text("[")
    async with dashboard(run, size=(250, 40)) as app:
        for key in "dj":
            assert "config.yaml is damaged" in await after(app, key)
        path.write_text(whole)
        assert "seed: 0" in await after(app)


def test_only_the_metrics_on_the_screen_are_kept_up_to_date(tmp_path):
    writer, feed = MetricWriter(tmp_path), HistoryFeed(tmp_path)
    writer.append(1, {"shown": 1.0, "left": 2.0, "never": 3.0})
    first = feed.poll()
    assert (first.latest("shown"), first.latest("left"), first.lacks_data) == (None, None, True)
    second = feed.poll()
    assert second.latest("shown") == 1
    assert feed.poll() is second
    writer.append(2, {"shown": 4.0, "left": 5.0, "never": 6.0})
    third = feed.poll()
    assert [third.latest(key) for key in ("shown", "left", "never")] == [4, None, None]
