"""The tables of a run's groups and agents."""

from rich.text import Text

from marltui import formatting
from marltui.config.sharing import block_of_each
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
                Text(formatting.sharing(sharing) if isinstance(sharing, bool) else "blocks"),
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
