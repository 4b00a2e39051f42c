"""Each screen at two sizes. `UPDATE_SNAPSHOTS=1 pytest` rewrites them; read the diff."""

import os
import time
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from marltui.hardware.readings import Sensor
from marltui.runs.state.forecast import Forecast, GroupPlan, Plan
from marltui.tui import checker
from marltui.tui.feeds.episode import Episode, EpisodeFeed
from tests.tui.support import GIB, after, dashboard, readings_of, resize, see

FOLDER = Path(__file__).parent / "snapshots"


def opened(name, *keys):
    return ["/", *name, "enter", "enter", *keys]


MARKED = [" ", "G", "k", " ", " "]
# The keys that lead to it, and words that show once it has all that it waits for.
SCREENS = {
    "runs": ([], ""),
    "runs-marked": (MARKED, ""),
    "overlay": ([*MARKED, "o"], ""),
    "statistics": ([*MARKED, "o", "C"], "IQM"),
    "overview": (opened("dying"), ""),
    "chart": (opened("dying", "tab", "tab", "z", "m", "y", "left", "shift+left"), ""),
    "agents": (opened("dying", "2"), ""),
    "events": (opened("dying", "3"), ""),
    "log": (opened("dying", "l", "/", *"ine 1"), ""),
    "config": (opened("dying", "d"), ""),
    "metrics": (opened("dying", "6"), ""),
    "health": (opened("dying", "7"), ""),
    "system": (opened("dying", "8"), ""),
    "checkpoints": (opened("dying", "9"), ""),
    "starting": (opened("finch"), ""),
    "failed": (opened("vole"), ""),
    "lost": (opened("ibex"), ""),
    "help": (["?"], ""),
    "palette": (opened("dying", ":", *"check"), ""),
    "sharing": (opened("dying", "s"), ""),
    "edit": (opened("dying", "e"), ""),
    "rollback": (opened("dying", "u"), ""),
    "fork": (opened("dying", "f"), ""),
    "kill": ([*MARKED, "K"], ""),
    "new-run": (["n", *"vmas/bal", "tab"], "won't fit"),
    "episode": (opened("dying", "w"), "step 1 of 1"),
}


@pytest.fixture(autouse=True)
def same_everywhere(monkeypatch):
    image = Image.new("RGB", (100, 100))
    ImageDraw.Draw(image).rectangle((21, 21, 63, 47), "red")
    episode = Episode("name", "0002-i60", {"red": 12.0, "blue": -12.0}, b"", [image])
    parts = {"base": GIB, "weights": 4 * GIB, "optimizer": 8 * GIB, "activations": 17 * GIB}
    memory = Forecast(
        host_peak=GIB, gpu_peak=30 * GIB, host={"base": GIB}, gpu=parts, gpu_room=23 * GIB
    )
    shapes = {"observation": {}, "action": {}, "parameters": {}, "share_policy_params": True}
    group = GroupPlan(agents=["a", "b"], algorithm="mappo", policy_parameters=70_000, **shapes)
    plan = Plan(
        groups={"agents": group},
        memory=memory,
        shared=memory,
        unshared=memory,
        warnings=["Lower experiment.on_policy_minibatch_size."],
    )
    monkeypatch.setattr(EpisodeFeed, "fetch", lambda self: episode)
    monkeypatch.setattr(checker, "_plan", lambda config: plan)
    monkeypatch.setattr(Sensor, "read", lambda self: readings_of("login"))
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("name", SCREENS)
async def test_a_screen_looks_as_it_did(name, every_state):
    keys, awaited = SCREENS[name]
    pictures = []
    async with dashboard() as app:
        for key in keys:
            await after(app, key)
        await see(app, awaited)
        for size in ((80, 24), (160, 44)):
            await resize(app, size)
            pictures += [line.rstrip() for line in (await after(app)).splitlines()]
    text, file = "\n".join(pictures) + "\n", FOLDER / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        file.write_text(text)
    assert text == file.read_text()
