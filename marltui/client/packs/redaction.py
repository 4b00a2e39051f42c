"""Keeping one run's secrets out of a pack, wherever in its files they are."""

import json
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from marltui.config.secrets import command_with_secrets_hidden, with_secrets_hidden
from marltui.credentials import holds_credentials, replace_secrets
from marltui.errors import MarltuiError
from marltui.runs.run import Run
from marltui.vault import SHORTEST_MASKED, STAND_IN, hide, look_beside, masked, reveal

# A variable's value counts as a secret whatever it is, and may well be the task's name too.
_NAMES = {"task", "algorithm", "name", "label", "group", "agents", "$tensor", "state", "kind"}


class Redactor:
    """Learns a run's secrets from where they can be recognised, to find them everywhere else."""

    def __init__(self, run: Run) -> None:
        self._known: set[str] = set()
        self._in_files: set[str] = set()
        look_beside(run.path)
        for each in (run, *map(Run, run.path.glob("sources/*"))):
            self._learn_from(each)

    def config(self, values: Any) -> Any:
        """A config with a stand-in for each secret."""
        return self._walk(with_secrets_hidden(values, hidden=self._hide), "", by_name=False)

    def data(self, value: Any) -> Any:
        """The content of one of the run's JSON files, with a stand-in for each secret."""
        return self._walk(value, "", by_name=True)

    def finds_one_in(self, file: Path) -> bool:
        secrets = self._known | self._in_files
        if not (secrets and file.stat().st_size):
            return False
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            return any(data.find(os.fsencode(secret)) >= 0 for secret in secrets)

    def _learn_from(self, run: Run) -> None:
        records: list[Any] = [run.manifest().model_dump(), run.progress().model_dump(mode="json")]
        for saved in run.checkpoints.saved():
            with suppress(MarltuiError):
                records.append({"config": saved.steering().config})
        if (run.path / "launch.yaml").exists():  # a kept source has only its checkpoint's
            records += [{"config": run.launch_config()}, {"config": run.config()}]
        redacted = json.dumps(self.data(records), default=str)
        for stand_in in {x[0] for x in STAND_IN.finditer(redacted)}:
            with suppress(MarltuiError):  # the user's code may have written it somewhere
                self._hide(reveal(stand_in), store=False)
        for copy in run.code.copies():
            for _, path in run.code.contents(copy):
                if holds_credentials(path):
                    replace_secrets(path.read_text(errors="replace"), self._note_in_a_file)

    def _note_in_a_file(self, secret: str) -> str:
        if len(secret) >= SHORTEST_MASKED:
            self._in_files.add(secret)
        return secret

    def _hide(self, secret: str, store: bool = True) -> str:
        if len(secret) >= SHORTEST_MASKED and not STAND_IN.search(secret):
            self._known.add(secret)
        return hide(secret) if store else secret

    def _hide_if_long(self, secret: str) -> str:
        return self._hide(secret) if len(secret) >= SHORTEST_MASKED else secret

    def _walk(self, value: Any, key: str, by_name: bool) -> Any:
        if isinstance(value, dict):
            if key == "config" and by_name:
                return self.config(value)
            return {name: self._walk(x, str(name), by_name) for name, x in value.items()}
        if isinstance(value, list):
            if hidden := self._for_words(key, value):
                value, by_name = command_with_secrets_hidden(value, hidden), False
            return [self._walk(each, key, by_name) for each in value]
        if not isinstance(value, str) or key in _NAMES:
            return value
        for secret in sorted(self._known, key=len, reverse=True):
            value = value.replace(secret, hide(secret)) if secret in value else value
        if key in ("message", "error"):
            for secret in self._in_files:
                value = value.replace(secret, "***")
            value = masked(value)
        if not by_name:
            return value
        return with_secrets_hidden(value, f"any.kwargs.{key}", self._hide_if_long)

    def _for_words(self, key: str, words: list[Any]) -> Callable[[str], str] | None:
        if not all(isinstance(word, str) for word in words):
            return None
        if key in ("overrides", "swept"):  # which must go on saying what the config says
            return self._hide_if_long
        return self._hide if key in ("command", "command_line") else None
