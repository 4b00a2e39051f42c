"""The tables of a run's groups and agents."""

from rich.text import Text

from marltui import formatting
from marltui.config.sharing import block_of_each
from marltui.runs.records import GroupProgress
from marltui.tui import palette
from marltui.tui.feed import Snapshot
from marltui.tui.widgets.table import Table


class GroupTable(Table):
    """A row for each group."""

    def __init__(self, *, id: str) -> None:
        super().__init__("Group", "Policy", "Params", "Return", "Agents", id=id)

    def show(self, snapshot: Snapshot) -> None:
        rows: dict[str, tuple[Text, ...]] = {}
        for position, (name, group) in enumerate(snapshot.status.groups.items()):
            sharing = group.share_policy_params
            rows[name] = (
                Text(name, palette.group_colour(position)),
                Text(formatting.sharing(sharing) if isinstance(sharing, bool) else "blocks").append(
                    ", frozen" if group.frozen else "", palette.WAITING
                ),
                Text(formatting.number(group.policy_parameters), justify="right"),
                _value(group.last_return),
                Text(" ".join(group.agents)),
            )
        self.show_rows(rows)


class AgentTable(Table):
    """A row for each agent, keyed `GROUP/AGENT`. Agents with the same block share one policy."""

    def __init__(self, *, id: str) -> None:
        super().__init__("Group", "Agent", "Policy block", "Return", "Evaluation", id=id)

    def show(self, snapshot: Snapshot) -> None:
        rows: dict[str, tuple[Text, ...]] = {}
        for position, (name, group) in enumerate(snapshot.status.groups.items()):
            blocks = block_of_each(group.share_policy_params, group.agents)
            for agent, block in zip(group.agents, blocks, strict=True):
                rows[f"{name}/{agent}"] = (
                    Text(name, palette.group_colour(position)),
                    Text(agent),
                    Text(f"{block + 1} of {max(blocks) + 1}"),
                    _value(snapshot.latest(f"return/{name}/{agent}")),
                    _value(snapshot.latest(f"eval_return/{name}/{agent}")),
                )
        self.show_rows(rows)


def _value(value: float | None) -> Text:
    return Text("–" if value is None else formatting.number(value), justify="right")


def diversity_matrix(name: str, group: GroupProgress) -> Text:
    """The distance between each two agents' behaviour, with columns numbered as the rows are."""
    title = Text.assemble((name, "bold"), f"  diversity (SND) {formatting.number(group.snd)}")
    if group.distances is None:
        return title.append("  its agents act alike", palette.MUTED)
    labels = [f"{number} {agent}" for number, agent in enumerate(group.agents, 1)]
    margin, most = max(map(len, labels)), max(map(max, group.distances))
    numbers = "".join(f"{number:>7}" for number in range(1, len(labels) + 1))
    lines = [title, Text(" " * margin + numbers, palette.MUTED)]
    for label, row in zip(labels, group.distances, strict=True):
        cells = [
            (f"{formatting.number(x) if x else '·':>7}", palette.WAITING if x > most * 0.9 else "")
            for x in row
        ]
        lines.append(Text.assemble((label.ljust(margin), palette.MUTED), *cells))
    return Text("\n").join(lines)
