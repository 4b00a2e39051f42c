"""What a config file names, and may have beside it: code, and a run's or a search's sources."""

import os
import re
from pathlib import Path
from typing import Any

from marltui.config.code import FILE_REFERENCE, mirrored
from marltui.config.reading.migration import keepers_of_sources


def located(value: Any, file: Path, key: str = "") -> Any:
    """A `file.py:Name` is looked for beside the config, and then in the working directory."""
    if isinstance(value, dict):
        return {name: located(inner, file, str(name)) for name, inner in value.items()}
    if isinstance(value, list):
        return [located(inner, file) for inner in value]
    if not isinstance(value, str):
        return value
    if code := re.fullmatch(FILE_REFERENCE, value):
        beside = file.parent / code[1]
        return f"{beside}{code[2] or ''}" if mirrored(beside).is_file() else value
    is_source = key in ("init_from", "plays") and "@" in value
    return str(_kept_source(value, file) or value) if is_source else value


def _kept_source(reference: str, file: Path) -> Path | None:
    """The checkpoint that the run was given, even if another run has taken its source's name."""
    folder, name = Path(os.path.abspath(file.parent)), Path(reference).name  # noqa: PTH100
    keepers = keepers_of_sources(folder)
    kept = (path for keeper in keepers for path in sorted((keeper / "sources").glob("*")))
    return next((x for x in kept if re.fullmatch(rf"{re.escape(name)}(\.\w{{8}})?", x.name)), None)
