"""What a health rule has to say about a run."""

import re
import shlex
from collections.abc import Iterable
from typing import Literal

from marltui.config.dotted import for_group
from marltui.runs.storage.files import Record

Severity = Literal["info", "warning", "error"]
_GRAVEST_FIRST = ("error", "warning", "info")


class Finding(Record):
    rule: str
    severity: Severity = "warning"
    group: str | None = None
    """None where it is about the whole run."""
    subject: str | None = None
    """The module, layer, input or agent within the group."""
    message: str
    fix: str
    evidence: dict[str, float] = {}
    """The latest value of each metric behind it."""
    sharing: bool | list[list[str]] | None = None
    """The partition that it advises."""

    @property
    def place(self) -> str:
        return " ".join(filter(None, (self.group, self.subject)))

    @property
    def identity(self) -> tuple[str, str | None, str]:
        """A finding stays the same one when another of the module's layers becomes the worst."""
        return self.rule, self.group, (self.subject or "").partition(".")[0]

    @property
    def change(self) -> list[str]:
        """The overrides of its fix, where that is a command which a trial can stand in for."""
        if not (found := re.search(r"marltui (?:set|fork|try) \S+ (.*)", self.fix)):
            return []
        words = shlex.split(found[1])
        overrides = [word for word in words if "=" in word]
        return for_group(overrides, words[-1] if "--group" in words else None)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _GRAVEST_FIRST.index(finding.severity))
