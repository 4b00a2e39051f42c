"""Studies of format 1, which marltui wrote up to 0.2.0. Those knew runs only by name or path."""

from pathlib import Path
from typing import Any

from marltui.config.reading.migration import without_retired
from marltui.runs.code.store import CodeStore, Layout
from marltui.runs.sources import inherit_sources
from marltui.runs.state.identity import manifest_in
from marltui.runs.state.records import Manifest


def from_format_1(study: dict[str, Any], folder: Path) -> None:
    """Change the JSON of the study in this folder into today's. Nothing is written."""
    home = folder.parents[1]
    if study["kind"] == "trial":
        if not study.get("run_identity"):
            _identify_subject(study, home)
        return
    if not study.get("identities"):
        _identify_renamed_runs(study, home)
    _unpin(study)
    study["overrides"] = without_retired(study["overrides"])
    if (study["file"] or "").endswith(f"/.studies/{study['name']}/config.yaml"):
        study["file"] = "config.yaml"  # a copy in the study's folder, wherever the home was then


def complete_search(folder: Path, first_run: Path | None) -> None:
    """A search had no copies of its own, and went by its first run's. Make them before a step."""
    code, files = CodeStore(folder / "code"), CodeStore(folder / "conf")
    if files.launched() is None:
        if first_run is not None and not code.folder.exists():
            code.inherit(CodeStore(first_run / "code"))
            inherit_sources(first_run, folder)
        files.folder.mkdir(0o700, exist_ok=True)
        layout = Layout(root="/", import_paths=[], references=[], env_files=[], opened=[])
        files.set_launched(files.add(layout, {}))


def keeper_of_code(folder: Path, first_run: Path | None) -> Path:
    """The search's folder, unless it has yet to be completed."""
    return folder if (folder / "code").exists() or first_run is None else first_run


def _identify_subject(trial: dict[str, Any], home: Path) -> None:
    """A trial had only its run's path, which in a copied home leads into the old one."""
    forks = (_member(trial, home / name) for name in trial["runs"])
    began = min((fork.created for fork in forks if fork), default=0)
    path = Path(trial["run"])
    in_old_home = (path.parent / ".studies" / trial["name"]).exists()
    for place in [path.name] if in_old_home else [path.name, str(path)]:
        if (manifest := manifest_in(home / place)) and manifest.created < began:
            trial.update(run=place, run_identity=manifest.identity)
            return


def _identify_renamed_runs(search: dict[str, Any], home: Path) -> None:
    """A run that has left its name is told by its settings."""
    missing = {
        name: [f"{key}={value}" for key, value in candidate["values"].items()]
        for candidate in search["candidates"]
        for name in (*candidate["runs"], *candidate["confirming"])
        if not _member(search, home / name)
    }
    paths = home.glob("[!.]*") if missing else ()
    renamed = (_member(search, x) for x in paths if x.name.rpartition("-")[0] != search["name"])
    search["identities"] = {}
    for manifest in sorted(filter(None, renamed), key=lambda each: each.created):
        if name := next((k for k, x in missing.items() if x == manifest.swept[:-1]), None):
            search["identities"][name] = manifest.identity
            del missing[name]


def _unpin(search: dict[str, Any]) -> None:
    """In the place of `sources` there was `pinned`: overrides like `init_from='RUN@CHECKPOINT'`."""
    typed = dict(text.partition("=")[::2] for text in search["overrides"])
    for text in search.pop("pinned", ()):
        key, _, reference = text.partition("=")
        if key in typed:
            search.setdefault("sources", {})[typed[key].strip("'\"")] = reference.strip("'")
        else:  # it was in the config file
            search["overrides"].append(text)


def _member(study: dict[str, Any], folder: Path) -> Manifest | None:
    manifest = manifest_in(folder)
    return manifest if manifest and manifest.sweep == study["name"] else None
