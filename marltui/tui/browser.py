"""Any metric by name: the names in a list, and a page of charts around the selected one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from marltui.runs.filtering import words_of
from marltui.runs.history.metrics import ITERATION
from marltui.tui.charts import Charts, Trace
from marltui.tui.controls import Cursor, matches
from marltui.tui.draw.text import Block, Line, beside, highlighted, inert, notice, rule, sized
from marltui.tui.feeds.history import History

CHART_WIDTH, CHART_HEIGHT = 44, 8
_FIRST = (
    *("return", "eval_return", "team_return", "final_info", "sum_info", "info", "episode_length"),
    *("custom", "loss", "grad_norm", "update_ratio", "snd"),
)
_LAST = ("layer", "distance", "time", "frames")


class Plotted(NamedTuple):
    traces: list[Trace]
    marks: list[tuple[History, int]]


def in_order(keys: Iterable[str]) -> list[str]:
    """The most asked-for families first, and in each a group's own before its parts'."""
    ranks = {name: n - len(_FIRST) for n, name in enumerate(_FIRST)}
    ranks |= {name: n + 1 for n, name in enumerate(_LAST)}

    def place(key: str) -> tuple[int, str, int]:
        family = key.partition("/")[0]
        return ranks.get(family, 0), family, key.count("/")

    return sorted((key for key in keys if key != ITERATION), key=place)


def _shortened(key: str, width: int) -> str:
    """A long key loses its middle, since keys differ at both ends."""
    return key if len(key) <= width else f"{key[: width // 3]}…{key[width // 3 + 1 - width :]}"


class MetricBrowser:
    def __init__(self, charts: Charts) -> None:
        self.cursor, self._charts = Cursor(), charts
        self._listed: tuple[list[str], str] = ([], "")

    def do_panel(self, step: int) -> None:
        self.cursor.cycle(step)

    def do_open(self) -> None:
        self._charts.do_maximise()

    def offer(self, keys: Iterable[str], query: str) -> None:
        if (listed := (list(keys), query)) != self._listed:
            self._listed, words = listed, words_of(query)
            self.cursor.follow(in_order(key for key in listed[0] if matches(key, words)))

    def draw(self, plotted: Callable[[str], Plotted], width: int, height: int) -> Block:
        cursor, query = self.cursor, self._listed[1]
        if cursor.item is None:
            return notice(f"No metric matches {query}. Esc drops the filter.", width, height)
        title = f"{cursor.index + 1} of {len(cursor.items)}" + (f", /{query}" if query else "")
        heading = rule(title, width, self._charts.caption)
        if self._charts.maximised or width < 50:
            size = width, height - 1
            return [heading, *self._charts.draw(cursor.item, *plotted(cursor.item), size, True)]
        margin = min(max(len(inert(x)) for x in cursor.items) + 3, width * 2 // 5, 48)

        def label(at: int) -> Line:
            name = _shortened(inert(cursor.items[at]), margin - 2)
            return highlighted([(name, "")], words_of(query))

        names, rest = cursor.draw(label, margin, height - 1), width - margin - 1
        return [heading, *beside([(names, margin), (self._page(plotted, rest, height - 1), rest)])]

    def _page(self, plotted: Callable[[str], Plotted], width: int, height: int) -> Block:
        cursor = self.cursor
        across, down = max(width // CHART_WIDTH, 1), max(height // CHART_HEIGHT, 1)
        down = min(down, 4, len(cursor.items))
        across = min(across, -(-len(cursor.items) // down))
        first = cursor.index // (across * down) * across * down
        size = (width + 1) // across - 1, height // down

        def column(keys: Iterable[str]) -> tuple[Block, int]:
            drawn = (self._charts.draw(k, *plotted(k), size, k == cursor.item) for k in keys)
            return [line for chart in drawn for line in chart], size[0]

        starts = range(first, first + across * down, down)
        return sized(beside([column(cursor.items[at : at + down]) for at in starts]), height)
