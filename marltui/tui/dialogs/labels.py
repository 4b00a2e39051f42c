"""The dialog for a run's tags, note and id."""

from collections.abc import Callable

from marltui.client import labels
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.tui.controls import Field
from marltui.tui.dialogs.command import Form
from marltui.tui.session import Session


class LabelsDialog(Form):
    hint = "Tab next · Enter saves · Esc cancels"

    def __init__(
        self, session: Session, status: Status, perform: Callable[[str, Callable[[], str]], None]
    ) -> None:
        self._note = " ".join((status.note or "").split())
        fields = {
            "tags": Field(" ".join(status.tags), "words, with spaces between"),
            "note": Field(self._note),
            "id": Field(status.id),
        }
        super().__init__(session, "The filter finds a run by any of these.", fields)
        self.title, self._status, self._perform = f"Label {status.id}", status, perform

    def confirm(self) -> None:
        tags, note, name = (field.text.strip() for field in self.fields.values())

        def save() -> str:
            run, kept = Run(self._status.path), tags.split()
            labels.tag([run], kept, [tag for tag in self._status.tags if tag not in kept])
            if note != self._note:
                labels.note(run, note)
            return f"labelled {(run if name == run.id else labels.rename(run, name)).id}"

        self._perform(f"label {self._status.id}", save)
