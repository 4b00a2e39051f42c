from marltui.runs.history.metrics import MetricWriter
from tests.reports.support import scored_run, scored_sweep, seeds
from tests.tui.support import after, dashboard, resize, update_progress


def rows_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


async def test_marked_runs_are_compared_group_by_group_and_as_they_train():
    runs = [*seeds("a", [1, 2, 6]), *seeds("b", [4, 4, 4], "experiment.lr=0.01")]
    async with dashboard() as app:
        text = await after(app, "*", "o", "C")
        assert "red on vmas/simple_tag: return in training at 200 frames" in text
        assert "] group  " in text
        assert rows_of(text)[3:5] == [
            "› B lr=0.01 3 4 4 to 4",
            "A lr=0.001 3 3 -3.49 to 9.49 0.33 0.08 to 0.76",
        ]
        assert "░" in text
        assert "Too few seeds" in text
        assert "B lr=0.01 3 4 4 to 4 0.67 0.24 to 0.92" in rows_of(await after(app, "j"))
        assert "› A lr=0.001 3 -3 -9.49 to 3.49" in rows_of(await after(app, "]"))

        assert "Tab shows" not in (text := await after(app, "tab"))
        assert "› A lr=0.001 3 -3 -9.49 to 3.49" in rows_of(text)
        row = {"frames": 300, "eval_return/red": 12.5}
        MetricWriter(runs[0].metrics_path, parent=0, after_iteration=2).append(3, row)
        update_progress(runs[0], iteration=3)
        assert "Tab shows eval_return" in await after(app)
        assert "› A as launched 1 12.5 none" in rows_of(await after(app, "tab"))

        await after(app, "tab")
        for size in ((24, 6), (40, 10), (200, 60)):
            await resize(app, size)
            assert "6 runs" in await after(app)
        assert "differ" in await after(app, "escape")


async def test_the_footer_says_that_tasks_are_stepped_through():
    seeds("a", [1, 2])
    seeds("b", [3, 4], "task=vmas/balance")
    async with dashboard() as app:
        assert "] task or group" in await after(app, "*", "C")


async def test_c_compares_a_sweep_from_its_row_and_from_inside_or_else_the_marked_runs():
    scored_run("loner", [0, 9], created=0.5)
    scored_sweep("study", (["algorithm=mappo"], [1, 3]), (["algorithm=ippo"], [4, 6]))
    whole = ["› B ippo 2 5 -7.55 to 17.6", "A mappo 2 2 -10.6 to 14.6 0.00 0.00 to 0.61"]
    async with dashboard() as app:
        assert "C compare" in await after(app)
        assert rows_of(await after(app, "C"))[3:5] == whole
        assert "C compare" not in await after(app, "escape", "j")
        assert "C compare" in await after(app, "k", "enter")
        assert rows_of(await after(app, "C"))[3:5] == whole
        filtered = await after(app, "escape", "/", *"seed=1", "enter", "C")
        assert rows_of(filtered)[3] == "› B ippo 1 6 none"
        assert "C compare" in await after(app, "escape", "escape", "g", "space", "space")
        assert rows_of(await after(app, "C"))[3] == "› A as launched 2 2 -10.6 to 14.6"
