"""Compiled scenarios on disk, by all that they depend on."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs
from filelock import FileLock
from pydantic import ValidationError

from marltui.learner.envs.compiled.llvm import target_for
from marltui.learner.envs.compiled.survey import Survey
from marltui.learner.envs.compiled.variant import Compiled
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs

_loaded: dict[str, Compiled] = {}


def compiled_for(env: VmasEnvs, settings: EnvSettings) -> Compiled:
    if (key := _key(env, settings)) not in _loaded:
        folder = os.environ.get("MARLTUI_CACHE") or platformdirs.user_cache_path("marltui")
        path = Path(folder).expanduser() / "kernels" / f"{key}.json"
        _loaded[key] = _read(path) or _compile(path, settings)
    return _loaded[key]


def _read(path: Path) -> Compiled | None:
    with suppress(OSError, ValidationError):
        return Compiled.model_validate_json(path.read_bytes())
    return None


def _compile(path: Path, settings: EnvSettings) -> Compiled:
    """Of runs that start together, one compiles and the others wait for it."""
    from marltui.learner.envs.compiled.builder import build  # most starts don't need the tracer

    settings.announce("compiling the simulator")
    lock = FileLock(path.with_suffix(".lock"))
    try:
        with suppress(OSError):  # without a cache, each compiles for itself
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        if (compiled := _read(path)) is None:
            compiled = build(settings, target_for(settings.device))
            with suppress(OSError):
                (draft := path.with_suffix(".draft")).write_text(compiled.model_dump_json())
                draft.replace(path)
        return compiled
    finally:
        lock.release()
        settings.announce(None)


def _key(env: VmasEnvs, settings: EnvSettings) -> str:
    """Not by where the user's files are, since each run has a copy of its own."""
    task, survey = settings.task, Survey(env.simulator)
    parts = [
        [task.name, type(env.simulator.scenario).__qualname__, task.arguments],
        [settings.continuous, env.agents, target_for(settings.device), _own_version()],
        sorted(_digest(Path(file)) for file in survey.files if Path(file).is_file()),
    ]
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]


@cache
def _own_version() -> list[str]:
    here = Path(__file__).parent
    files = sorted([*here.glob("*.py"), *here.parent.glob("*.py")])
    return [*map(version, ("torch", "vmas", "llvmlite")), *map(_digest, files)]


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
