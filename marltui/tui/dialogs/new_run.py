"""The form that starts a run."""

from collections.abc import Awaitable
from contextlib import suppress

from marltui import formatting
from marltui.errors import MarltuiError
from marltui.runs.run import Run
from marltui.runs.state.forecast import Plan
from marltui.tui import checker, draft
from marltui.tui.controls import Cursor, Field
from marltui.tui.dialogs.base import Dialog
from marltui.tui.draft import Completion, Draft
from marltui.tui.draw.forecast import forecast_lines
from marltui.tui.draw.text import Block, Line, joined, sized, wrap
from marltui.tui.draw.theme import group_role
from marltui.tui.session import Session
from marltui.tui.threads import or_why_not


class NewRunDialog(Dialog):
    title, hint = "New run", "↑↓ field · Tab completes · Enter launches · Esc cancels"
    width = 100

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._fields = {name: Field("", text) for name, text in draft.PLACEHOLDERS.items()}
        self._place = Cursor(list(self._fields))
        self._options: dict[str, list[str]] = {}
        self._cycle: tuple[list[Completion], int] | None = None
        self._launching = False
        self.do_move(0)
        self.load(draft.read_options, self._options.update)
        self._checker = checker.Checker(session, self._to_check)

    @property
    def typed(self) -> Draft:
        return Draft(**{name: field.text.strip() for name, field in self._fields.items()})

    def type(self, key: str) -> bool:
        if self._launching:
            return key != "escape"
        if taken := super().type(key):
            self._cycle = None
        return taken

    def do_move(self, step: int) -> None:
        self._place.cycle(step)
        self.field, self._cycle = self._fields[self._place.item or ""], None

    def do_panel(self, step: int) -> None:
        """Take each completion in turn. With nothing to complete, go to the next field."""
        found, at = self._cycle or (self._completions(), -1 if step > 0 else 0)
        if self.field is None or [each.text for each in found] in ([], [self.field.text]):
            self.do_move(step)
        else:
            self._cycle = found, (at + step) % len(found)
            self.field.set(found[self._cycle[1]].text)

    def do_open(self) -> None:
        self._launching = True
        launch = self.session.start_protected(or_why_not(checker.launch_draft, self.typed))
        self.session.start(self._follow, launch)

    def body(self, width: int, height: int) -> Block:
        for name, section in draft.SECTIONS.items():
            self._fields[name].placeholder = self._checker.values.get(f"{section}.name", "")
        rows = [self._row(name, width) for name in self._fields]
        command: Block = []
        with suppress(MarltuiError):
            command = [[(row, "accent")] for row in self.typed.command_lines(width)]
        lines = [*rows, self._completion_line(), *command, [], *self._verdict(width)]
        return sized(lines, min(max(len(lines), 20), height))

    def _to_check(self) -> Draft | None:
        return self.typed if self.session.dialog is self else None

    def _row(self, name: str, width: int) -> Line:
        here = name == self._place.item
        label = (f"{'›' if here else ' '}{name.capitalize():<10}", "accent bold" if here else "")
        return [label, *self._fields[name].draw(width - 11, here)]

    def _completions(self) -> list[Completion]:
        name = self._place.item or ""
        text, plan = self._fields[name].text, self._checker.last_plan
        if name == "overrides":
            return draft.complete_override(text, self._checker.values)
        if name == "groups" and isinstance(plan, Plan):
            return draft.complete_agent(text, (x for g in plan.groups.values() for x in g.agents))
        return draft.complete_option(text, self._options.get(name, []))

    def _half_typed(self) -> bool:
        texts = [each.text for each in self._completions()]
        typed = self.field.text if self.field else ""
        return bool(texts and typed) and typed not in texts and not typed.endswith((" ", "="))

    def _completion_line(self) -> Line:
        found, at = self._cycle or (self._completions(), -1)
        first = max(at - 1, 0)
        shown = [
            [
                (each.label, "reverse" if n == at else "muted"),
                (each.note and f"={each.note}", "faint"),
            ]
            for n, each in enumerate(found[first : first + 12], first)
        ]
        return [(" " * 11, ""), *joined(shown)]

    def _verdict(self, width: int) -> Block:
        config = self._checker.config
        if self._launching:
            doing = "Starting: loading torch, then building the env and networks."
            return wrap(doing, width, "warn")
        if config is None or self.problem:
            return []
        if isinstance(config, str) and self._half_typed():
            return [[("Tab completes it.", "muted")]]
        verdict = config if isinstance(config, str) else self._checker.plan
        if verdict is None:
            return [[("✓ ", "good"), ("The config is valid. Working out its memory…", "muted")]]
        if isinstance(verdict, str):
            return wrap(verdict, width, "bad", [("✗ ", "bad")])
        groups = joined(
            [
                (name, group_role(position)),
                (f" {formatting.counted(len(group.agents), 'agent')},", ""),
                (f" {formatting.number(group.policy_parameters)} params", ""),
            ]
            for position, (name, group) in enumerate(verdict.groups.items())
        )
        warnings = [
            row for text in verdict.warnings for row in wrap(text, width, "warn", [("! ", "warn")])
        ]
        return [groups, *forecast_lines(verdict.memory, width), *warnings]

    async def _follow(self, launch: Awaitable[Run | str]) -> None:
        if not isinstance(run := await launch, str):
            run = await or_why_not(checker.started, run)
        self._launching = False
        if self.session.dialog is not self:  # Esc only stops the waiting
            outcome = ("refused", run) if isinstance(run, str) else ("applied", f"launch: {run.id}")
            self.session.tell(*outcome)
        elif isinstance(run, str):
            self.problem = run
            self.session.repaint()
        else:
            self.close()
            self.session.open_run(run)
