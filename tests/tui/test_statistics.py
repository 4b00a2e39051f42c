from marltui.runs.metrics import MetricWriter
from tests.reports.support import seeds
from tests.tui.support import after, dashboard, resize, update_progress


def rows_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


async def test_marked_runs_are_compared_group_by_group_and_as_they_train():
    runs = [*seeds("a", [1, 2, 6]), *seeds("b", [4, 4, 4], "experiment.lr=0.01")]
    async with dashboard() as app:
        text = await after(app, "*", "o", "C")
        assert "red on vmas/simple_tag: return at 200 frames" in text
        assert rows_of(text)[3:5] == [
            "› B lr=0.01 3 4 4 to 4",
            "A lr=0.0003 3 3 1 to 6 0.33 0.00 to 1.00",
        ]
        assert "░" in text
        assert "Too few seeds" in text
        assert "B lr=0.01 3 4 4 to 4 0.67 0.00 to 1.00" in rows_of(await after(app, "j"))
        assert "› A lr=0.0003 3 -3 -6 to -1" in rows_of(await after(app, "]"))

        assert "None of these runs has" in await after(app, "tab")
        row = {"frames": 300, "eval_return/red": 12.5}
        MetricWriter(runs[0].metrics_path, parent=0, after_iteration=2).append(3, row)
        update_progress(runs[0], iteration=3)
        assert "› A as launched 1 12.5 none" in rows_of(await after(app))

        await after(app, "tab")
        for size in ((24, 6), (40, 10), (200, 60)):
            await resize(app, size)
            assert "6 runs" in await after(app)
        assert "differ" in await after(app, "escape")
