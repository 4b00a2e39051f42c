"""What the form for a new run holds, as overrides and as a command line, and its completions."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from marltui.config.dotted import spelled
from marltui.config.sections import catalog
from marltui.errors import UsageError

PLACEHOLDERS = {
    "task": "",
    "algorithm": "",
    "model": "",
    "critic": "",
    "groups": "the task's own, or like red=agent_0,agent_1 blue=agent_2",
    "overrides": "like experiment.lr=1e-4 seed=1",
    "name": "a made-up one",
}
SECTIONS = {"task": "task", "algorithm": "algorithm", "model": "model", "critic": "critic_model"}
"""The fields that pick an option, with the config's section for each."""


class Draft(NamedTuple):
    task: str = ""
    algorithm: str = ""
    model: str = ""
    critic: str = ""
    groups: str = ""
    overrides: str = ""
    name: str = ""

    def as_overrides(self) -> list[str]:
        chosen = {section: getattr(self, field) for field, section in SECTIONS.items()}
        picks = [f"{section}={option}" for section, option in chosen.items() if option]
        try:
            return [*picks, *self._group_map(), *shlex.split(self.overrides)]
        except ValueError as error:
            raise UsageError(f"The overrides can't be read. {error}.") from None

    def command_lines(self, width: int) -> list[str]:
        """One command, continued with backslashes. A word longer than a line is split by one."""
        named = ["--name", self.name] if self.name else []
        lines, room = ["marltui launch"], max(width - 2, 4)
        for word in map(shlex.quote, [*self.as_overrides(), *named]):
            if len(lines[-1]) + 1 + len(word) <= room:
                lines[-1] += f" {word}"
                continue
            lines[-1] += " \\"
            while len(word) > room:
                open_quote = "'" * (word[: room - 1].count("'") % 2)
                lines.append(f"{word[: room - 1]}{open_quote}\\")
                word = open_quote + word[room - 1 :]
            lines.append(word)
        return lines

    def _group_map(self) -> list[str]:
        pairs = [text.partition("=") for text in self.groups.split()]
        if not all(name and agents for name, _, agents in pairs):
            raise UsageError("Write each group as NAME=AGENT,AGENT, with spaces between groups.")
        listed = ",".join(f"{name}:[{agents}]" for name, _, agents in pairs)
        return [f"task.group_map={{{listed}}}"] if pairs else []


def read_options() -> dict[str, list[str]]:
    return {name: catalog.options(catalog.GROUP_OF_SECTION[key]) for name, key in SECTIONS.items()}


class Completion(NamedTuple):
    text: str
    """The field's whole text once this completion is taken."""
    label: str
    note: str = ""


def complete_option(typed: str, options: Iterable[str]) -> list[Completion]:
    return [Completion(option, option) for option in _ranked(typed, options)]


def complete_override(typed: str, config: Mapping[str, Any]) -> list[Completion]:
    """Complete the last word: its key, shown with the present value, or else a flag's value."""
    before, space, word = typed.rpartition(" ")
    key, equals, value = word.partition("=")
    if not equals:
        keys = _ranked(key, (each for each in config if not each.endswith(".name")))
        return [Completion(f"{before}{space}{k}=", k, spelled(config[k])) for k in keys]
    values = ["true", "false"] if isinstance(config.get(key), bool) else []
    return [Completion(f"{before}{space}{key}={x}", x) for x in _ranked(value, values)]


def complete_agent(typed: str, agents: Iterable[str]) -> list[Completion]:
    word = typed.replace("=", ",").rpartition(",")[2]
    if "=" not in typed.rpartition(" ")[2]:
        return []
    before = typed.removesuffix(word)
    named = before.replace("=", " ").replace(",", " ").split()
    free = (agent for agent in agents if agent not in named)
    return [Completion(before + agent, agent) for agent in _ranked(word, free)]


def _ranked(typed: str, names: Iterable[str]) -> list[str]:
    """The names that contain the text. Those that begin with it, or whose last part does, lead."""
    typed = typed.lower()

    def rank(name: str) -> tuple[bool, bool]:
        last = name.replace("/", ".").rpartition(".")[2]
        return typed not in (name, last), not (name.startswith(typed) or last.startswith(typed))

    return sorted((name for name in names if typed in name.lower()), key=rank)
