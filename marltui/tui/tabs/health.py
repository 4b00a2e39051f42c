"""The findings with their fixes, and each group's layers by time."""

from marltui.tui.controls import Scroll
from marltui.tui.draw.heatmap import SCALES, STUCK_SHARE, by_cell
from marltui.tui.draw.marks import value
from marltui.tui.draw.run import finding_block
from marltui.tui.draw.table import Column, table
from marltui.tui.draw.text import Block, Line, spread, wrap
from marltui.tui.tabs.base import Shown, Tab

_FIGURES_WIDTH = 22


class HealthTab(Tab):
    hints = ("try", "group", "edit", "rollback", "fork", "pause")

    def __init__(self, run: Shown) -> None:
        super().__init__(run)
        self._scroll, self._scale = Scroll(), 0
        self._drawn: tuple[object, Block] = (None, [])
        self.handlers = [self, self._scroll]

    def do_panel(self, step: int) -> None:
        self._scale = (self._scale + step) % len(SCALES)

    def draw(self, width: int, height: int) -> Block:
        run = self.run
        findings = [line for each in run.status.findings for line in finding_block(each, width)]
        if not findings and (waiting := run.waiting(width, height)) is not None:
            return waiting
        inputs = run.history, run.groups.item, self._scale, width
        if inputs != self._drawn[0]:
            # The selected group comes first, so that `]` brings each into view.
            names, at = run.groups.items, run.groups.index
            maps = [self._heat_map(name, width) for name in (*names[at:], *names[:at])]
            self._drawn = inputs, [line for lines in maps for line in lines]
        _, drawn = self._drawn
        first_height = drawn.index([]) + 1 if drawn else 0
        findings = findings or [[("✓ ", "good"), ("No rule has anything to report.", "")]]
        # The first map goes above the findings if they would push it out of sight.
        split = first_height if len(findings) + 1 + first_height > height else 0
        shown = self._scroll.lines([*drawn[:split], *findings, [], *drawn[split:]], height)
        self.note = self._scroll.position
        return shown

    def _heat_map(self, group: str, width: int) -> Block:
        history, scale = self.run.history, SCALES[self._scale]
        layers = dict.fromkeys(rest.partition("/")[0] for rest in history.under(f"layer/{group}/"))
        title = [(group, f"{self.run.role_of(group)} bold"), (f" {scale.title} ", "")]
        if not layers or not len(history.iterations):
            absent = wrap("This group has no measurements by layer.", width, "muted")
            return [spread(title, [], width, "─"), *absent, []]
        margin = min(max(map(len, layers)), width // 3)
        cells = width - margin - 1 - (_FIGURES_WIDTH if width >= 60 else 0)
        span = f"iterations {history.iterations[0]}–{history.iterations[-1]}"
        columns = (
            Column("Layer", most=margin),
            Column(span, most=cells),
            Column("Update", right=True, optional=1),
            Column("Grad", right=True, optional=2),
            Column("Stuck", right=True, optional=3),
        )
        rows = [self._row(f"layer/{group}/{layer}/", layer, cells) for layer in layers]
        return [
            spread(title, [(" Tab: next measure", "muted")], width, "─"),
            *table(columns, rows, width, roomy=False),
            scale.legend,
            [],
        ]

    def _row(self, prefix: str, layer: str, cells: int) -> list[Line]:
        history = self.run.history
        shares = (history.latest(prefix + "saturated"), history.latest(prefix + "dead"))
        stuck = max((share for share in shares if share is not None), default=None)
        return [
            [(layer, "")],
            SCALES[self._scale].row(
                lambda name: by_cell(history.get(prefix + name), history.iterations, cells)
            ),
            value(history.latest(prefix + "update_ratio")),
            value(history.latest(prefix + "grad_norm")),
            [] if stuck is None else [(f"{stuck:.0%}", "bad" if stuck >= STUCK_SHARE else "")],
        ]
