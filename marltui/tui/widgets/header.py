"""A run's name, state and progress, and what to do if it needs something."""

from rich.text import Text

from marltui import formatting
from marltui.runs.records import State
from marltui.runs.status import Status
from marltui.tui import palette
from marltui.tui.widgets.text import Label

_HINTS = {
    State.STARTING: "loading torch",
    State.PAUSED: "p resumes",
    State.STOPPED: "p resumes",
    State.FAILED: "l shows the log, p resumes",
    State.LOST: "p resumes",
}


class RunHeader(Label):
    def show_status(self, status: Status) -> None:
        device = status.machine.train_device if status.machine else ""
        about = [status.algorithm, status.task, device]
        title = Text.assemble(
            (status.id, "bold"),
            "  ",
            palette.state_label(status.state),
            ("  " + " · ".join(filter(None, about)), palette.MUTED),
        )
        hint = _HINTS.get(status.state, "") if status.created else ""
        done = status.iteration / status.total_iterations if status.total_iterations else 0
        progress = Text.assemble(
            palette.bar(done, max(self.size.width // 5, 5), palette.GOOD),
            f"  {status.progress_text}",
            (f"  {status.activity or hint}", palette.WAITING),
        )
        lines = [title, progress]
        for line in lines:
            line.truncate(self.size.width or 80, overflow="ellipsis")
        if status.error:
            lines.append(Text(formatting.printable(status.error), palette.BAD))
        self.show(Text("\n").join(lines))
