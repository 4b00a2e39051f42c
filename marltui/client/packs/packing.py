"""What goes into a pack: all that it takes to compare, evaluate and repeat a run."""

import hmac
import json
import secrets
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from marltui import formatting
from marltui.client.code import find_code
from marltui.client.packs.archive import write_archive
from marltui.client.packs.redaction import Redactor
from marltui.config.code import code_in, file_of
from marltui.credentials import holds_credentials
from marltui.errors import MarltuiError, UsageError
from marltui.runs.code.store import CodeCopy
from marltui.runs.control.lifecycle import Ended, Lifecycle
from marltui.runs.home import is_name
from marltui.runs.migrations.code import may_be_too_open
from marltui.runs.run import LABELS, Run
from marltui.runs.state.checkpoints import INFO, REPLAY_PREFIX, CheckpointInfo, checksum
from marltui.runs.state.records import MANIFEST, Ending, State
from marltui.runs.storage.access import mask_for
from marltui.runs.storage.files import DamagedFileError, link_or_copy, sync, write_record
from marltui.vault import STAND_IN


class Packed(NamedTuple):
    runs: list[str]
    notes: list[str]


def pack(runs: Sequence[Run], out: Path) -> Packed:
    names = [run.id for run in runs]
    for name, count in Counter(names).items():
        if count > 1 or not is_name(name):
            why = "two runs have it" if count > 1 else "no run in a home could have it"
            raise UsageError(f"A pack can't hold the name {name}, since {why}. Rename the folder.")
    # The pack is drafted beside its place, so that a failure leaves an earlier file whole.
    with tempfile.TemporaryDirectory(prefix=".pack-", dir=out.absolute().parent) as scratch:
        (draft := Path(scratch, "pack")).touch(0o644)
        folder, salt, notes = Path(scratch, "runs"), secrets.token_bytes(16), []
        mode = draft.stat().st_mode
        for run in runs:
            (packer := _Packer(run, draft, salt)).copy_to(Run(folder / run.id))
            mode &= packer.mask
            notes += [f"{run.id}: {note}" for note in dict.fromkeys(packer.notes)]
        write_archive(folder, names, draft)
        draft.chmod(mode)
        sync(draft)
        draft.replace(out)
    return Packed(names, notes)


class _Packer:
    def __init__(self, run: Run, file: Path, salt: bytes) -> None:
        self._run, self._file, self._salt = run, file, salt
        self._redactor = Redactor(run)
        self.mask = 0o7777
        """The permission bits that every file read so far allows the pack."""
        self.notes: list[str] = []

    def copy_to(self, copy: Run) -> None:
        run, redactor = self._run, self._redactor
        self._copy_lifecycle(copy)
        self._copy_networks(run, copy)
        for source in sorted(run.path.glob("sources/*")):
            self._copy_networks(Run(source), Run(copy.path / "sources" / source.name))
        self._note_reading(run.path / "launch.yaml", run.path / "config.yaml")
        copy.write_launch_config(launched := redactor.config(run.launch_config()))
        copy.write_config(config := redactor.config(run.config()))
        for file in (run.path / LABELS, *run.path.glob("evaluations/*.json")):
            self._copy_json(file, copy.path / file.relative_to(run.path))
        if _is_plain(file := run.provenance_path):  # as it is: `google_auth` names no secret
            shutil.copyfile(file, self._room_for(file, copy.provenance_path))
        if _is_plain(run.events.path):
            self._note_reading(run.events.path)
            events = (
                redactor.data(x.model_dump(mode="json", exclude_none=True)) for x in run.events
            )
            copy.events.path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
        # Column 0 first, since a live run's rows count once they are in there.
        columns = sorted(run.metrics_path.glob("*/[0-9]*.bin"))
        for file in (*columns, run.metrics_path / "index.json"):
            if _is_plain(file):
                shutil.copyfile(file, self._room_for(file, copy.path / file.relative_to(run.path)))
        if stand_ins := sorted({x[0] for x in STAND_IN.finditer(str([launched, config]))}):
            self.notes.append(f"Its secrets stay here: {formatting.some(stand_ins)}.")
        self._note_missing_code(config)

    def _copy_lifecycle(self, copy: Run) -> None:
        """The copy has ended, and names no queue or job, which elsewhere would be another one."""
        status, own = self._run.status(), self._run.lifecycle()
        ending = Ending(state=status.state, **self._redactor.data({"error": status.error}))
        if not status.state.ended:
            ending = Ending(state=State.STOPPED)
            self.notes.append(f"It is {status.state}, and is packed as stopped where it is now.")
        copy.path.mkdir(parents=True)
        ended = Lifecycle(Ended(ending), own.attempt, "", own.host, None, own.heartbeat)
        copy.write_lifecycle(ended)

    def _copy_networks(self, run: Run, copy: Run) -> None:
        """Copy the files that a run and a source that it keeps both have."""
        # With its identity spelled out: an old run's is derived from what may be redacted here.
        manifest = run.manifest().model_dump(mode="json") | {"pack": None}
        self._write_json(run.path / MANIFEST, copy.path / MANIFEST, self._redactor.data(manifest))
        self._copy_json(run.path / "learner.json", copy.path / "learner.json")
        self._copy_checkpoint(run, copy)
        launched = run.code.launched()
        for each in run.code.copies():
            kept = self._copy_code(run, each, copy)
            if launched and launched.id == each.id:
                copy.code.set_launched(kept)

    def _copy_checkpoint(self, run: Run, copy: Run) -> None:
        saved, damaged = run.checkpoints.newest_whole()
        if saved is None:
            if not (run.manifest().imported_from or run.manifest().command):
                self.notes.append("It has no checkpoint, so the pack has no weights of it.")
            return
        if damaged:
            self.notes.append(f"{damaged[0]} is damaged, so the pack has {saved.id}.")
        info = CheckpointInfo(**dict(saved))
        folder = copy.checkpoints.folder / saved.id
        for file in filter(_is_plain, sorted(saved.path.rglob("*"))):
            name = str(file.relative_to(saved.path))
            if name not in saved.checksums or name.startswith(REPLAY_PREFIX):
                continue
            if name in ("state.json", "steering.json"):
                self._copy_json(file, folder / name)
                info.checksums[name] = checksum(folder / name)
            elif name.startswith("trainer/") and (
                self._redactor.finds_one_in(file) or holds_credentials(file)
            ):
                self.notes.append(f"{saved.id} is left out, since {name} holds a secret.")
                shutil.rmtree(folder, ignore_errors=True)
                return
            else:
                link_or_copy(file, self._room_for(file, folder / name))
        write_record(self._room_for(saved.path / INFO, folder / INFO), info)

    def _copy_code(self, run: Run, code: CodeCopy, copy: Run) -> CodeCopy:
        files = dict(code.files)
        for name, file in run.code.contents(code):
            if holds_credentials(file) or self._redactor.finds_one_in(file):
                short = code.short_name(code.original(name))
                self.notes.append(f"{short} is left out, since it holds a secret.")
                if name in files:  # `compare` needs to know only which runs had the same
                    files[name] = hmac.digest(self._salt, files[name].encode(), "sha256").hex()
                continue
            shutil.copy(file, self._room_for(file, copy.path / file.relative_to(run.path)))
            if may_be_too_open(code):
                with suppress(OSError):
                    self._note_reading(code.original(name))
        record = run.code.folder / f"{code.id}.json"
        kept = code.model_copy(update={"files": files})
        write_record(self._room_for(record, copy.code.folder / record.name), kept)
        return kept

    def _note_missing_code(self, config: dict[str, Any]) -> None:
        manifest = self._run.manifest()
        if manifest.command:
            self.notes.append(
                "marltui keeps no copy of a trainer of your own, so the pack has none."
            )
        if manifest.command or manifest.imported_from:
            return
        code, named = self._run.code.after(self._run.progress().changes), code_in(config).values()
        own = find_code([config], Path(manifest.working_directory)).references if not code else []
        lacking = [
            x
            for x in named
            if x in own
            or ((file := file_of(x)) and not (code and code.name_of(file) in code.files))
        ]
        if lacking:
            self.notes.append(
                f"It kept no copy of {formatting.some(lacking)}, so the pack has none."
            )

    def _copy_json(self, file: Path, target: Path) -> None:
        if _is_plain(file):
            try:
                value = json.loads(file.read_bytes())
            except (ValueError, RecursionError):
                raise DamagedFileError(file) from None
            self._write_json(file, target, self._redactor.data(value))

    def _write_json(self, file: Path, target: Path, value: Any) -> None:
        self._room_for(file, target).write_text(json.dumps(value))

    def _room_for(self, file: Path, target: Path) -> Path:
        self._note_reading(file)
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    def _note_reading(self, *files: Path) -> None:
        for file in files:
            self.mask &= mask_for(file, self._file)


def _is_plain(file: Path) -> bool:
    """A link in another user's run could lead to a private file of this user's."""
    if file.is_symlink():
        raise MarltuiError(f"{file} is a link, and a pack takes none.")
    return file.is_file()
