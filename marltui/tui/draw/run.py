"""Words and lines about a run that several screens use."""

import time

from marltui.runs.control.mailbox import CommandRequest
from marltui.runs.control.status import Status
from marltui.runs.history.events import Event
from marltui.runs.state.checkpoints import SavedCheckpoint
from marltui.runs.state.findings import Finding
from marltui.runs.state.records import State
from marltui.tui.draw import marks
from marltui.tui.draw.text import Block, Line, wrap

_ADVICE = {
    State.QUEUED: "waits for its turn; K cancels",
    State.STARTING: "loading torch; l shows the log",
    State.PAUSED: "p resumes",
    State.STALLED: "l shows the log, K kills",
    State.STOPPED: "p resumes",
    State.FAILED: "l shows the log, p resumes",
    State.LOST: "p resumes, l shows the log",
}


def _advice(status: Status) -> str:
    """What is happening, and what to press."""
    if status.state is State.PAUSED and status.error:
        return "waits for room on the disk; K kills"
    if status.state is State.QUEUED and status.activity:
        return f"{status.activity}; K cancels"
    if status.external and status.state is State.STARTING:
        return ""
    usual = _ADVICE.get(status.state, "") if status.created else ""
    if status.activity and usual and status.state in (State.PAUSED, State.STALLED):
        return f"{status.activity}; {usual}"
    return status.activity or usual


def advice_line(status: Status) -> Line:
    return [(words, "warn")] if (words := _advice(status)) else []


def labels_of(status: Status) -> list[str]:
    parent = [f"from {status.parent}"] if status.parent else []
    return [*(f"#{tag}" for tag in status.tags), *parent, *filter(None, [status.note])]


def alarms(status: Status) -> list[Finding]:
    return [finding for finding in status.findings if finding.severity != "info"]


def needs_attention(status: Status) -> bool:
    broken = status.state.ended_badly or status.state is State.STALLED or bool(status.error)
    return broken or (not status.state.ended and bool(alarms(status)))


def share_done(status: Status) -> float:
    return status.iteration / status.total_iterations if status.total_iterations else 0.0


def reason_for(saved: SavedCheckpoint, status: Status) -> str:
    undone = (change.command for change in status.changes if change.undo == saved.id)
    reason = next((f"before {command}" for command in undone), saved.reason)
    return f"{reason}, abandoned" if saved.abandoned else reason


def finding_line(finding: Finding) -> Line:
    mark, role = marks.severity_mark(finding)
    return [(mark, role), (str(finding), role)]


def finding_block(finding: Finding, width: int) -> Block:
    mark = marks.severity_mark(finding)
    return [
        *wrap(str(finding), width, mark[1], lead=[mark]),
        *wrap(finding.fix, width, lead=[("  fix ", "muted")]),
    ]


def event_parts(event: Event | CommandRequest) -> tuple[Line, str]:
    """The columns before the message, and the message. A request is pending."""
    if isinstance(event, CommandRequest):
        return [(" " * 15, ""), ("pending    ", marks.kind_role("pending"))], str(event.command)
    when = f"{time.strftime('%T', time.localtime(event.time))} {f'i{event.iteration}':<5} "
    return [(when, "muted"), (f"{event.kind:<10} ", marks.kind_role(event.kind))], event.message
