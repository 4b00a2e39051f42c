"""Writing a new run's folder."""

import stat
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from marltui.client.code import keep_code
from marltui.client.origin import Origin
from marltui.client.sources import keep_sources
from marltui.config.schema import Config
from marltui.config.secrets import command_with_secrets_hidden
from marltui.launchers.local.start import LOGOUT_WARNING, ends_at_logout
from marltui.notifications import misconfiguration
from marltui.runs.code.store import CodeStore
from marltui.runs.history.events import Event
from marltui.runs.run import Run
from marltui.runs.sources import inherit_sources
from marltui.runs.state.identity import new_identity
from marltui.runs.state.records import Manifest
from marltui.runs.storage.access import restrict
from marltui.runs.storage.files import mode_in
from marltui.vault import hide_as_in


class Keeper(NamedTuple):
    """A search, which has the code and the sources for all of its runs."""

    folder: Path
    working_directory: str


class Draft(NamedTuple):
    """A run that is yet to be made."""

    config: Config
    prepare: Callable[[Run], None] = lambda run: None
    """Writes what it has from the start, such as a parent's checkpoint."""
    parent: Run | None = None
    keeper: Keeper | None = None
    external: dict[str, Any] | None = None
    """Under `exec`, what is stored in the place of the config."""
    origin: Origin | None = None
    """The run or search whose config it has, and so whose code and sources."""

    @property
    def copies_code(self) -> bool:
        """False if it gets a copy that has been made already."""
        return not (self.parent or self.keeper)


def write_files(run: Run, draft: Draft) -> None:
    config, parent, keeper = draft.config, draft.parent, draft.keeper
    origin = draft.origin
    if parent is not None:
        restrict(run.path, parent.path)
    elif origin is not None:
        restrict(run.path, origin.folder)
    if config.launcher.group_writable:
        run.path.chmod(run.path.stat().st_mode | stat.S_IRWXG | stat.S_ISGID)
    if parent is not None:
        inherit_sources(parent.path, run.path)
    lender = keeper or origin
    config = keep_sources(config, run, run.path if parent else lender.folder if lender else None)
    run.mailbox.create()
    run.write_config(draft.external or config.plain())
    run.write_launch_config(draft.external or config.plain())
    draft.prepare(run)
    for path in (run.log_path, run.lock_path, run.events.path):
        path.touch()
    if keeper is not None:
        run.code.inherit(CodeStore(keeper.folder / "code"))
    elif origin is not None:
        for notice in origin.give_code(run.code, [config.plain()]):
            run.say("notice", notice)
    elif parent is None:  # a fork has its parent's
        for notice in keep_code(run.code, [config.plain()]):
            run.say("notice", notice)
    if config.launcher.name == "local" and ends_at_logout():
        run.events.append(Event(iteration=0, kind="notice", message=LOGOUT_WARNING))
    for fault in misconfiguration():
        run.say("notice", fault)
    _open_like(run.path)


def publish(run: Run, draft: Draft, swept: Sequence[str] = (), **place: Any) -> None:
    """Comes last, since the manifest is what makes a folder a run. `place` is that in a sweep."""
    config, parent, external = draft.config, draft.parent, draft.external
    origin = parent.manifest() if parent else draft.keeper or draft.origin
    run.write_manifest(
        Manifest(
            identity=new_identity(),
            created=time.time(),
            task=external["task"]["name"] if external else config.task.title,
            algorithm=external["algorithm"]["name"] if external else config.algorithm.label,
            command=external["command"] if external else None,
            command_line=hide_as_in(command_with_secrets_hidden(sys.argv[1:]), external or config),
            working_directory=origin.working_directory if origin else str(Path.cwd()),
            parent=parent.id if parent else None,
            parent_identity=parent.manifest().identity if parent else None,
            swept=hide_as_in(swept, config),
            **place,
        )
    )


def _open_like(folder: Path) -> None:
    """Give its files its own mode, whatever the umask. Copies of other files have got theirs."""
    for path in folder.iterdir():
        if path.is_dir():
            path.chmod(folder.stat().st_mode)
            if path.name not in ("code", "sources"):
                _open_like(path)
        elif path.stat().st_nlink == 1:  # a fork shares the others with its parent
            path.chmod(mode_in(folder))
