"""Every key, in one table that feeds the bindings, the footer and the help."""

from typing import Literal, NamedTuple

from textual.binding import Binding, BindingType

Scope = Literal["app", "screen", "run", "group", "list", "dialog"]


class Key(NamedTuple):
    scope: Scope
    keys: str
    action: str
    label: str
    """The keys as the help shows them. Empty where another row's label covers these too."""
    help: str = ""
    footer: str = ""


KEYS = (
    Key("screen", "p", "toggle_pause", "p", "pause, or resume if paused or ended", "pause"),
    Key("screen", "c", "checkpoint", "c", "checkpoint, at the end of the iteration", "checkpoint"),
    Key("screen", "s", "share", "s", "switch the selected group's parameter sharing", "sharing"),
    Key("screen", "e", "edit", "e", "edit a setting", "edit"),
    Key("screen", "u", "rollback", "u", "undo a change, or roll back further", "undo"),
    Key("screen", "f", "fork", "f", "fork a new run from a checkpoint", "fork"),
    Key("screen", "F", "freeze", "F", "freeze or unfreeze the selected group"),
    Key("screen", "T", "stop", "T", "stop, with a checkpoint"),
    Key("screen", "K", "kill", "K", "kill, without a checkpoint"),
    Key("list", "j", "cursor_down", "j k", "move; so do the arrows, PgUp and PgDn"),
    Key("list", "k", "cursor_up", ""),
    Key("list", "g", "scroll_top", "g G", "go to the top or the bottom"),
    Key("list", "G", "scroll_bottom", ""),
    Key("dialog", "enter", "confirm", "Enter", "open a run, or confirm a dialog"),
    Key("dialog", "tab", "vary", ""),
    Key("dialog", "up", "move(-1)", ""),
    Key("dialog", "down", "move(1)", ""),
    Key("dialog", "escape,q", "cancel", ""),
    Key("run", "escape", "leave", "Esc", "go to the list of runs, or close a dialog"),
    Key("group", "right_square_bracket", "move_group(1)", "[ ]", "select a group"),
    Key("group", "left_square_bracket", "move_group(-1)", ""),
    Key("run", "1", "tab('overview')", "1 to 5", "pick a tab; Tab goes to the next"),
    Key("run", "2", "tab('agents')", ""),
    Key("run", "3", "tab('events')", ""),
    Key("run", "4,l", "tab('log')", "l", "the learner's log"),
    Key("run", "5,d", "tab('config')", "d", "the config"),
    Key("run", "tab", "move_tab(1)", ""),
    Key("run", "shift+tab", "move_tab(-1)", ""),
    Key("screen", "question_mark", "help", "?", "this help", "help"),
    Key("screen", "q", "back", "q", "go back, or quit; runs go on training", "quit"),
    Key("app", "ctrl+c", "quit", "Ctrl+C", "quit; runs go on training"),
)  # fmt: skip


def bindings(*scopes: Scope) -> list[BindingType]:
    return [
        Binding(
            key.keys,
            key.action,
            key.footer,
            show=bool(key.footer),
            key_display=key.label or None,
            # Handled in the order typed, so a key that follows at once reaches the new dialog.
            priority=key.scope in ("app", "screen", "dialog"),
        )
        for key in KEYS
        if key.scope in scopes
    ]
