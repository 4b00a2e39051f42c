"""Secrets that a run needs. Its files hold a stand-in like `***3fa2c1d9` for each.

The secrets themselves are in the home's `.secrets`, in files that only their owner can read. So
nothing that shows, logs, exports or copies a run can give one away.
"""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from marltui.credentials import is_secret_name, replace_secrets
from marltui.errors import MarltuiError
from marltui.locations import home

MASK = "***"
STAND_IN = re.compile(r"\*\*\*([0-9a-f]{8})")
FOLDER = ".secrets"
WHOLE_NUMBER = "\0"
"""This goes before a secret that is to come back as a number."""
# Masking a shorter secret would garble text that only happens to contain it.
SHORTEST_MASKED = 6
# The home of the run at hand, if that was opened by its path. Child processes need it too.
_OTHER_HOME = "MARLTUI_RUN_HOME"
_revealed: set[str] = set()


def hide(secret: str) -> str:
    """Returns the secret's stand-in, which is always the same, so that configs can be compared."""
    if not secret or STAND_IN.search(secret):
        return secret
    known = next((name for name, value in _own_secrets() if value == secret), None)
    if known is None:
        write_private(known := secrets.token_hex(4), secret)
    return f"{MASK}{known}"


def hide_as_in(texts: Iterable[str], model: object) -> list[str]:
    """Give these texts the stand-ins that a config, or anything else that prints, has got."""
    texts, names = list(texts), STAND_IN.findall(str(model))
    hidden = [(name, value) for name, value in (_own_secrets() if names else ()) if name in names]
    for name, value in sorted(hidden, key=lambda pair: -len(pair[1])):
        texts = [text.replace(value.removeprefix(WHOLE_NUMBER), f"{MASK}{name}") for text in texts]
    return texts


def hide_known(text: str) -> str:
    """Hides the secrets that this process knows, which the user's state may have kept."""
    for secret in _maskable(frozenset(_revealed), tuple(os.environ)):
        text = text.replace(secret, hide(secret)) if secret in text else text
    return text


def reveal(value: Any) -> Any:
    """Puts the secrets back. Call this only as a value is handed to the user's code."""
    if isinstance(value, dict):
        return {key: reveal(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [*map(reveal, value)]
    if not isinstance(value, str):
        return value
    text = STAND_IN.sub(lambda found: _look_up(found[1]), value)
    return int(text[1:]) if text != value and text.startswith(WHOLE_NUMBER) else text


def look_beside(run_folder: Path) -> None:
    os.environ[_OTHER_HOME] = str(run_folder.resolve().parent)


def masked(text: str) -> str:
    """Masks the secrets that this process knows, and whatever looks like one, for output."""
    for secret in _maskable(frozenset(_revealed), tuple(os.environ)):
        text = text.replace(secret, MASK)
    return replace_secrets(text, lambda secret: MASK, named=False)


@lru_cache(maxsize=1)
def _maskable(revealed: frozenset[str], _variables: tuple[str, ...]) -> list[str]:
    """The user's code may set variables as it goes, as `load_dotenv` does."""
    variables = (x for name, x in os.environ.items() if is_secret_name(name) and x[:1] != "/")
    lines = {line for x in (*revealed, *variables) for line in x.splitlines()}
    lines = {line.removeprefix(WHOLE_NUMBER) for line in lines}
    lines |= {repr(line)[1:-1] for line in lines}
    return sorted((x for x in lines if len(x) >= SHORTEST_MASKED), key=len, reverse=True)


def write_private(name: str, text: str) -> None:
    if not (folder := home() / FOLDER).is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(home().stat().st_mode)  # a home may have several users
    descriptor = os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(os.fsencode(text))
        file.flush()
        os.fsync(descriptor)


def _own_secrets() -> Iterator[tuple[str, str]]:
    for path in (home() / FOLDER).glob("?" * 8):
        with suppress(OSError):
            if path.stat().st_uid == os.getuid():
                yield path.name, os.fsdecode(path.read_bytes())


def _look_up(name: str) -> str:
    homes = [Path(os.environ.get(_OTHER_HOME) or home()), home()]
    for folder in homes:
        with suppress(OSError):
            _revealed.add(secret := os.fsdecode((folder / FOLDER / name).read_bytes()))
            return secret
    raise MarltuiError(
        f"The run needs the secret {MASK}{name}, and {homes[0] / FOLDER / name} can't be read. "
        "Copy that file from the home where the run was launched, or write the secret into it."
    )
