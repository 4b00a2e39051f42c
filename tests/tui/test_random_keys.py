import math
import random
import shutil

import pytest
from rich.cells import cell_len

from marltui.runs.state.records import State
from marltui.tui import keys
from tests.support import stored_run
from tests.tui.support import (
    TWO_GROUPS,
    after,
    dashboard,
    history,
    on_another_host,
    press,
    resize,
    screen_text,
)

SIZES = [(80, 24), (250, 70), (120, 35), (60, 18), (40, 10), (24, 8), (5, 2)]
LEAVING = ("q", "ctrl+c")
NAMES = [name for key in keys.KEYS for name in key.keys.split() if name not in LEAVING]
# Weighted, or most keys would be typed into a dialog.
NAMES += ["escape", "enter"] * 5 + ["backspace", "ctrl+w", "delete", "é", "日", "'", "!", "0"]
KEYS_A_SEED = 1000


def odd_runs():
    values = (0.0, math.nan, math.inf, 1e308, -1e308, 1e-300, -math.inf)
    rows = history(TWO_GROUPS, values)
    for row, value in zip(rows, values, strict=True):
        names = ("frames", "time", "time/collect", "memory/rss", "return/red/red_0")
        layers = (f"layer/red/policy.0/{name}" for name in ("update_ratio", "grad_norm", "dead"))
        row |= dict.fromkeys((*names, *layers), value)
    on_another_host(stored_run("odd", rows, groups=TWO_GROUPS, created=7), fps=math.inf)
    crowd = {f"team{n}": [f"team{n}_{m}" for m in range(30)] for n in range(12)}
    stored_run("crowd", history(crowd, [1.0]), State.STOPPED, groups=crowd, created=8)
    (stored_run("damaged").path / "learner.json").write_text("{")


@pytest.mark.parametrize("seed", range(3))
async def test_random_keys_across_states_and_sizes_crash_nothing(
    seed, every_state, no_children, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    chance = random.Random(seed)
    odd_runs()
    seen, pressed, size = set(), 0, (80, 24)
    async with dashboard() as app:
        while pressed < KEYS_A_SEED:
            burst = chance.choices(NAMES, k=chance.choice([1, 1, 2, 5]))
            pressed += len(burst)
            if chance.random() < 0.04:  # on to any run
                burst = ["escape"] * 6 + ["g", *"j" * chance.randrange(9), "enter"]
            if chance.random() < 0.04:
                size = chance.choice(SIZES)
                await resize(app, size)
            if pressed > KEYS_A_SEED // 2:
                shutil.rmtree(every_state[seed].path, ignore_errors=True)
            await (after if chance.random() < 0.5 else press)(app, *burst)
            assert app.is_running
            assert [cell_len(line) for line in screen_text(app).split("\n")] == [size[0]] * size[1]
            screen = app.session.screen
            seen |= {
                type(each) for each in (screen, getattr(screen, "tab", None), app.session.dialog)
            }
    assert len(seen) >= 18, "the keys should get nearly everywhere"
