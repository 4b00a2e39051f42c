"""Which values of a config, and which words of a command, are secret."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from marltui.credentials import could_be_secret, is_secret_name, replace_secrets
from marltui.vault import SHORTEST_MASKED, WHOLE_NUMBER, hide

# The settings that marltui passes on without reading them. Their users call `vault.reveal`.
_PASSED_ON = re.compile(
    r".*(\.kwargs|wandb_extra_kwargs)\..*|launcher\.(setup|additional_parameters)\..*"
    r"|(groups\.[^.]+\.)?algorithm\.(?!name$|declared\.).*"
)
_OPTION = re.compile(r"--.*|-\w{1,4}")
_FILE_NAME = re.compile(r"(\.{1,2}|~)/.*|.*\.(json|ya?ml|txt|toml|ini|env|pem)")
# A variable with any name may hold a secret, so only numbers, short words and paths are shown.
_PLAIN = re.compile(
    r"|[-+]?\d{1,9}(\.\d*)?(e[-+]?\d+)?|\d{1,2}(,\d{1,2})*|.{1,5}|[a-z]{1,8}"
    r"|(?!.*(secret|token|pass|key))[./]*[a-z]{1,12}([_/.]([a-z]{1,12}\d{0,2}|\d{1,4}))+"
)


def with_secrets_hidden(value: Any, key: str = "", hidden: Callable[[str], str] = hide) -> Any:
    if isinstance(value, dict):
        inner = ((name, f"{key}.{name}".lstrip(".")) for name in value)
        return {name: with_secrets_hidden(value[name], at, hidden) for name, at in inner}
    if isinstance(value, list):
        return [with_secrets_hidden(x, f"{key}.{n}", hidden) for n, x in enumerate(value)]
    if not _PASSED_ON.fullmatch(key):
        return value
    name = next((part for part in key.split(".") if is_secret_name(part)), "")
    if type(value) is int and "pass" in name.lower() and len(str(value)) >= SHORTEST_MASKED:
        return hidden(f"{WHOLE_NUMBER}{value}")
    if not isinstance(value, str):
        return value
    is_secret = _is_secret(name, value) and len(value) >= SHORTEST_MASKED
    return hidden(value) if is_secret else replace_secrets(value, hidden)


def with_trainers_secrets_hidden(settings: dict[str, Any]) -> dict[str, Any]:
    """Of the live settings of a command under `exec`."""
    return dict(with_secrets_hidden(settings, "trainer.kwargs"))


def command_with_secrets_hidden(
    command: Sequence[str], hidden: Callable[[str], str] = hide, only_certain: bool = False
) -> list[str]:
    """The values of options like `--api-key`, of `env`'s variables, and what else looks secret."""
    words, after_env = [], False
    for before, word in zip(["", *command], command, strict=False):
        name, equals, value = word.partition("=")
        is_variable = after_env and bool(equals) and name.isidentifier()
        after_env = Path(word).name == "env" or is_variable or (after_env and word[:1] == "-")
        may_be = is_secret_name(name) or not (only_certain or _PLAIN.fullmatch(value))
        if (is_variable and may_be) or (equals and " " not in name and _is_secret(name, value)):
            words.append(f"{name}={hidden(value)}")
        elif (
            before[:1] == "-"
            and not _OPTION.fullmatch(word)
            and "=" not in before
            and _is_secret(before, word)
        ):
            words.append(hidden(word))
        else:
            words.append(replace_secrets(word, hidden))
    return words


def _is_secret(name: str, value: str) -> bool:
    is_file = _FILE_NAME.fullmatch(value) or (value[:1] == "/" and os.path.exists(value))  # noqa: PTH110
    return is_secret_name(name) and could_be_secret(value) and not is_file
