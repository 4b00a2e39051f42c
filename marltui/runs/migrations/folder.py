"""Brings the files of a run folder in format 1 up to date, as they are read.

A run that is resumed writes some files anew and keeps others, so each function tells the format
from the file itself.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from marltui.config.code import env_title
from marltui.config.reading import migration
from marltui.runs.migrations import checkpoints

FORMAT_VERSION = 2
# The kernels of 0.2.0 counted contacts in these that VMAS passes over, which is another game.
_MISCOMPILED = r"vmas/(navigation|transport|passage|ball_passage|multi_give_way)"


def manifest(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    if values["format_version"] >= FORMAT_VERSION:
        return values
    if values["task"].endswith("/custom"):  # as 0.1.0 called every env of the user's
        with suppress(OSError, LookupError, TypeError, yaml.YAMLError):
            task = yaml.safe_load((folder / "launch.yaml").read_bytes())["task"]
            values["task"] = env_title(values["task"], task["env"])
    if (name := values.get("parent")) and not values.get("parent_identity"):
        with suppress(OSError, ValueError, LookupError):
            parent = _json_in(folder.parent / name / "run.json")
            if parent["created"] > values["created"]:
                values["parent"] = f"{name} (since replaced)"
            else:
                values["parent_identity"] = _identity_of(parent)
    return values | {"format_version": FORMAT_VERSION, "identity": _identity_of(values)}


def lifecycle(values: dict[str, Any]) -> dict[str, Any]:
    """The fields lay at the top, and flags beside them spelled the phase."""
    if "heartbeat" not in values:
        return values
    flag = values.get
    earlier = flag("earlier_ending") and {"kind": "ended", "ending": flag("earlier_ending")}
    queued = {"kind": "queued", "dispatcher": flag("dispatcher"), "fallback": earlier}
    if flag("ending"):
        phase = {"kind": "ended", "ending": flag("ending")}
    elif flag("queued"):
        phase = {"kind": "held", "queued": queued} if flag("held") else queued
    elif flag("released") and not any(map(flag, ("errand", "learner_pid", "restarted"))):
        phase = {"kind": "released"}
    else:
        phase = values | {
            "kind": "apply_only" if flag("errand") else "training",
            "fallback": {"kind": "released"} if flag("released") else earlier,
        }
    return {"lifecycle": {"owner": "", "boot": None} | values | {"phase": phase}}


def progress(values: dict[str, Any]) -> dict[str, Any]:
    if "simulator" in values:
        return values
    return values | {"changes": checkpoints.changes(values.get("changes", []))}


def config(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Also pins each other run that the config names, which format 1 did by name alone."""
    values = migration.upgraded(values)
    for owner in (values, *(values.get("groups") or {}).values()):
        for key in ("init_from", "plays"):
            if isinstance(named := owner.get(key), str) and "@" in named:
                with suppress(OSError, ValueError, LookupError):
                    owner[key] = _pinned(named, kept_source(folder, named))
    return values


def kept_source(keeper: Path, reference: str) -> Path:
    """Where format 1 kept `RUN@CHECKPOINT`. Runs in two other folders may have had the same id."""
    folder, _, name = reference.rpartition("/")
    digest = f".{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}" if folder else ""
    return keeper / "sources" / f"{name}{digest}"


def earlier_behaviour(
    launched: dict[str, Any], versions: list[str], n_groups: int
) -> dict[str, Any]:
    """As settings, what tells a run from one of its config today. `launched` is as it is stored."""
    found: dict[str, Any] = dict.fromkeys(migration.switched_off(launched, n_groups), False)
    compiled = launched["experiment"].get("compile_env") and "0.2.0" in versions
    if compiled and re.fullmatch(_MISCOMPILED, launched["task"]["name"]):
        found["simulator"] = "0.2.0"
    return found


def left_loggers_unmarked(versions: list[str]) -> bool:
    """Whether the run's folder under `save_folder` may be its own without saying so."""
    return versions[:1] in (["0.1.0"], ["0.2.0"])


def _identity_of(manifest: dict[str, Any]) -> str:
    """A run had no identity, so it gets one from what never changes in it."""
    facts = [manifest["created"], manifest.get("sweep"), manifest.get("swept", [])]
    return manifest.get("identity") or hashlib.sha256(repr(facts).encode()).hexdigest()[:10]


def _pinned(reference: str, kept: Path) -> str:
    created = _json_in(kept / "checkpoints" / reference.rpartition("@")[2] / "checkpoint.json")[
        "created"
    ]
    digest = hashlib.sha256(repr(created).encode()).hexdigest()[:4]
    return f"{Path(reference).name}+{_identity_of(_json_in(kept / 'run.json'))}{digest}"


def _json_in(path: Path) -> Any:
    return json.loads(path.read_bytes())
