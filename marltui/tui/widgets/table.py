"""A table whose rows are replaced wholesale, while its cursor stays on the same one."""

from rich.text import Text
from textual.widgets import DataTable

from marltui.tui import keys


class Table(DataTable[Text]):
    BINDINGS = keys.bindings("list")

    def __init__(self, *columns: str, id: str) -> None:
        super().__init__(id=id, cursor_type="row", cursor_foreground_priority="renderable")
        self._headings = columns
        self._shown: dict[str, tuple[Text, ...]] = {}

    @property
    def selected(self) -> str | None:
        return list(self._shown)[self.cursor_row] if self._shown else None

    def select(self, key: str) -> None:
        if key in self._shown:
            self.move_cursor(row=list(self._shown).index(key))

    def show_rows(self, rows: dict[str, tuple[Text, ...]]) -> None:
        if list(rows) != list(self._shown):
            self._rebuild(rows)
            return
        for key, cells in rows.items():
            for heading, old, new in zip(self._headings, self._shown[key], cells, strict=True):
                if new != old:
                    self.update_cell(key, heading, new, update_width=True)
        self._shown = rows

    def _rebuild(self, rows: dict[str, tuple[Text, ...]]) -> None:
        selected, self._shown = self.selected, rows
        self.clear(columns=True)
        for heading in self._headings:
            self.add_column(heading, key=heading)
        for key, cells in rows.items():
            self.add_row(*cells, key=key)
        if selected is not None:
            self.select(selected)
