"""The code in another user's run, or in a pack, runs as you only once you have agreed."""

import os
import pwd
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from marltui import formatting
from marltui.config.code import code_in
from marltui.config.commands import Resume
from marltui.errors import MarltuiError
from marltui.locations import user_state
from marltui.runs.run import Run

# The layers that a built-in model can be given.
_BUILT_IN = re.compile(r"torch(_geometric)?\.nn(\.[a-z_]+)*\.[A-Z]\w*")


class Consent:
    ask: Callable[[str], bool] = staticmethod(lambda question: False)
    """The command line puts a prompt here, or its `--trust`."""


def require_trust(runs: Sequence[Run]) -> None:
    if not (strangers := [run for run in runs if needs_trust(run)]):
        return
    if not Consent.ask(f"{warning_about(strangers)} Trust it?"):
        raise MarltuiError(
            f"{warning_about(strangers)} To allow that, add --trust, or call `run.trust()`."
        )
    for run in strangers:
        trust(run)


def needs_trust(run: Run) -> bool:
    return not is_trusted(run) and _brings_code(run)


def is_trusted(run: Run) -> bool:
    is_own = run.path.stat().st_uid == os.getuid() and not run.manifest().pack
    return is_own or (user_state() / _mark(run)).exists()


def trust(run: Run) -> None:
    if not is_trusted(run):
        (mark := user_state() / _mark(run)).parent.mkdir(0o700, parents=True, exist_ok=True)
        mark.touch()


def warning_about(runs: Sequence[Run]) -> str:
    names = formatting.some([*dict.fromkeys(run.id for run in runs)], most=4)
    whose = ("came in a pack" if x.manifest().pack else f"{_owner(x)} owns" for x in runs)
    which = " or ".join(dict.fromkeys(whose))
    return f"This would run the code of {names}, which {which}, with your rights."


def _mark(run: Run) -> str:
    """A mark has the owner and any pack's checksum, since anybody can copy a run's identity."""
    manifest = run.manifest()
    return f"trusted/{run.path.stat().st_uid}-{manifest.pack or manifest.identity}"


def _owner(run: Run) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(run.path.stat().st_uid).pw_name
    return f"user {run.path.stat().st_uid}"


def _brings_code(run: Run) -> bool:
    if run.manifest().command or run.code.folder.exists() or any(run.path.glob("sources/*/code")):
        return True
    commands = [x.command for x in run.progress().changes]
    commands += [x.command for x in run.mailbox.pending()]
    overrides = (text for x in commands if isinstance(x, Resume) for text in x.overrides)
    if any(re.search(r":|\.py\b|_class|launcher\.setup", text) for text in overrides):
        return True
    return any(
        config["launcher"].get("setup")
        or not all(map(_BUILT_IN.fullmatch, code_in(config).values()))
        for config in _configs(run)
    )


def _configs(run: Run) -> Iterator[Mapping[str, Any]]:
    if (run.path / "launch.yaml").exists():  # a kept source has only its checkpoint's
        yield from (run.launch_config(), run.config())
    for each in (run, *map(Run, run.path.glob("sources/*"))):
        yield from (saved.steering().config for saved in each.checkpoints.saved())
