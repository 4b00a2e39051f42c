"""Each agent's block and returns, and how differently the selected group's agents act."""

from collections.abc import Callable

from marltui import formatting
from marltui.config.sections.sharing import MOST_PAIRED, block_of_each
from marltui.runs.state.records import GroupProgress
from marltui.tui.charts import Trace
from marltui.tui.controls import Cursor
from marltui.tui.draw.marks import sparkline, value
from marltui.tui.draw.table import Column, pointed_table
from marltui.tui.draw.text import Block, Line, beside, inert, sized, spread, width_of
from marltui.tui.tabs.base import Shown, Tab
from marltui.tui.tabs.overview import group_summary

TREND_WIDTH = 16
AT_ODDS = -0.5
LEAST_CHART_WIDTH = 30
_COLUMNS = (
    Column("Group"),
    Column("Agent"),
    Column("Policy block"),
    Column("Return", right=True),
    Column("Trend", optional=2),
    Column("Evaluation", right=True, optional=1),
)


class AgentsTab(Tab):
    hints = ("group", "share", "freeze", "maximise", "pause", "checkpoint")

    def __init__(self, run: Shown) -> None:
        super().__init__(run)
        self._agents = Cursor()
        self._members: dict[str, tuple[str, str]] = {}
        """The group and the agent for each `GROUP/AGENT`, as in the metrics' keys."""
        self._group: str | None = None
        self.handlers = [run.charts, self]

    def do_move(self, step: int) -> None:
        self._follow_group()
        self._agents.do_move(step)
        if self._agents.item is not None:
            self._group, _ = self._members[self._agents.item]
            self.run.groups.select(self._group)

    def do_page(self, step: int) -> None:
        self.do_move(step * 10)

    def do_top(self) -> None:
        self.do_move(-len(self._agents.items))

    def do_bottom(self) -> None:
        self.do_move(len(self._agents.items))

    def draw(self, width: int, height: int) -> Block:
        self._follow_group()
        if (chosen := self._agents.item) is None:
            return self.run.waiting(width, height) or []
        name, agent = self._members[chosen]
        rows: Block = []
        if not self.run.charts.maximised:
            shown = self._agents.window(max(height // 2 - 1, 1))
            rows = pointed_table(_COLUMNS, [*map(self._row, shown)], self._agents.row, width)
            rows += [[]] if height > 12 else []
        summary = group_summary(name, self.run.status.groups[name], self.run.role_of(name), False)
        rows.append(spread(summary, [(f" {self.run.charts.caption}", "muted")], width, "─"))
        return rows + self._details(name, agent, width, height - len(rows))

    def _follow_group(self) -> None:
        groups = self.run.status.groups
        self._members = {f"{g}/{agent}": (g, agent) for g in groups for agent in groups[g].agents}
        self._agents.follow(list(self._members))
        if (name := self.run.groups.item) != self._group and name in groups:
            self._group = name
            self._agents.select(f"{name}/{groups[name].agents[0]}")

    def _row(self, position: int) -> list[Line]:
        key, history = self._agents.items[position], self.run.history
        name, agent = self._members[key]
        group, role = self.run.status.groups[name], self.run.role_of(name)
        blocks = block_of_each(group.share_policy_params, group.agents)
        returns = history.get(f"return/{key}")
        thinned = [] if returns is None else returns["value"][:: len(returns) // 256 + 1].tolist()
        scored = history.latest(f"eval_return/{key}")
        return [
            [(name, role)],
            [(agent, "")],
            [(f"{blocks[group.agents.index(agent)] + 1} of {max(blocks) + 1}", "")],
            value(history.latest(f"return/{key}")),
            [(sparkline(tuple(thinned), TREND_WIDTH), role)] if thinned else [],
            [] if scored is None else value(scored),
        ]

    def _agreement(self, name: str, chosen: str, height: int) -> Block:
        """The matrix for a group with one policy, whose agents can't differ in how they act."""
        group, history = self.run.status.groups[name], self.run.history
        if group.share_policy_params is not True:
            return []
        if (mean := history.latest(f"agreement/{name}")) is None:
            return []

        def between(a: str, b: str) -> float:
            one, other = sorted((a, b), key=group.agents.index)
            return history.latest(f"agreement/{name}/{one}/{other}") or 0

        agents = group.agents[:MOST_PAIRED]
        values = [[round(between(a, b), 2) for b in agents] for a in agents]
        title = [("agreement ", ""), (f"{mean:.2f}", "bold")]
        return _matrix(title, agents, values, chosen, height, lambda x: x < AT_ODDS)

    def _details(self, name: str, agent: str, width: int, height: int) -> Block:
        run = self.run
        group = run.status.groups[name]
        matrix = self._agreement(name, agent, height) or diversity_matrix(group, agent, height)
        across = max(map(width_of, matrix)) + 2
        if run.charts.maximised:
            matrix, across = [], 0
        elif width - across < LEAST_CHART_WIDTH:
            across = width - LEAST_CHART_WIDTH - 1 if width >= 3 * LEAST_CHART_WIDTH else width
        if across >= width or not len(run.history.iterations):
            return matrix
        # The group's mean stands behind the agent's own return.
        traces = [
            Trace(run.history, f"return/{name}", "muted", "group"),
            Trace(run.history, f"return/{name}/{agent}", run.role_of(name), agent),
        ]
        size = width - across - bool(across), height
        chart = run.charts.draw("return", traces, run.snapshot.marks(name), size, selected=True)
        return beside([(sized(matrix, height), across), (chart, size[0])]) if across else chart


def diversity_matrix(group: GroupProgress, chosen: str, height: int) -> Block:
    """The distance between each two agents' behaviour, with columns numbered as the rows are."""
    title = [("diversity (SND) ", ""), (formatting.number(group.snd), "bold")]
    if group.distances is None:
        return [title, [("its agents act alike", "muted")]]
    most = max(map(max, group.distances))
    return _matrix(title, group.agents, group.distances, chosen, height, lambda x: x > most * 0.9)


def _matrix(
    title: Line,
    agents: list[str],
    values: list[list[float]],
    chosen: str,
    height: int,
    stands_out: Callable[[float], bool],
) -> Block:
    labels = [f"{number} {inert(agent)}" for number, agent in enumerate(agents, 1)]
    margin = max(map(len, labels))
    numbers = "".join(f"{number:>7}" for number in range(1, len(labels) + 1))
    first = max(agents.index(chosen) - (height - 3), 0) if chosen in agents else 0
    lines = [title, [(" " * margin + numbers, "muted")]]
    for at in range(first, min(first + height, len(labels))):
        cells = [
            (f"{formatting.number(x) if x else '·':>7}", "warn bold" if stands_out(x) else "")
            for x in values[at]
        ]
        role = "bold" if agents[at] == chosen else "muted"
        lines.append([(labels[at].ljust(margin), role), *cells])
    return lines
