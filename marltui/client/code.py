"""Giving a run its copy of the user's code: at launch, and when it is resumed or forked."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from marltui import formatting
from marltui.client.imports import MOST_BYTES, Sources
from marltui.config.code import code_in, require_file, strings_in
from marltui.config.commands import NewCode
from marltui.runs.changes import Change
from marltui.runs.code import CodeCopy, Layout
from marltui.runs.run import Run


class Taken(NamedTuple):
    new: NewCode | None = None
    notices: Sequence[str] = ()


def keep_code(run: Run, config: Mapping[str, Any], working_directory: str) -> list[str]:
    """Returns notices."""
    layout, files = _found(config, working_directory)
    if not files:
        return []
    run.code.set_launched(run.code.add(layout, files))
    return _about_links(layout)


def take_code(
    run: Run, config: Mapping[str, Any], working_directory: str, changes: Sequence[Change]
) -> Taken:
    """As it is now, for a run that has had these changes."""
    layout, files = _found(config, working_directory)
    earlier, wanted = run.code.after(changes), code_in(config)
    kept = earlier.references if earlier else []
    if gone := [x for x in wanted.values() if x in kept and x not in layout.references]:
        return Taken(notices=[f"{gone[0]} is gone, so the run goes on with its own copy."])
    for key, reference in wanted.items():
        require_file(key, reference)
    if not files:
        return Taken()
    copy = run.code.add(layout, files)
    if earlier is None and not _is_new(wanted, run):
        run.code.set_launched(copy)
        return Taken(notices=_edited_before_copies(run, copy))
    if not (changed := copy.changes_since(earlier) if earlier else sorted(copy.by_name)):
        return Taken()
    notice = f"The run takes its code as it is now. Changed: {', '.join(changed)}."
    return Taken(NewCode(id=copy.id, changed=changed), [notice, *_about_links(layout)])


def _found(config: Mapping[str, Any], working_directory: str) -> tuple[Layout, list[str]]:
    settings = (text for key, text in strings_in(config) if "kwargs." in key)
    sources, references, env_files = Sources(Path(working_directory), settings), [], []
    for key, reference in code_in(config).items():  # the task comes first
        references += [reference] * sources.add(reference)
        sources.add_data()
        if key == "task.env":
            env_files = list(sources.files)
    folders = [*(path.parent for path in (*sources.files, *sources.links)), *sources.import_paths]
    root = os.path.commonpath(folders or [Path("/")])

    def relative(paths: Any) -> list[str]:
        return [str(path.relative_to(root)) for path in paths]

    layout = Layout(
        root=root,
        import_paths=relative(sources.import_paths),
        references=references,
        env_files=relative(env_files),
        links=relative(sources.links),
    )
    return layout, relative(sources.files)


def _is_new(wanted: Mapping[str, str], run: Run) -> bool:
    return dict(wanted) != code_in(run.launch_config())


def _edited_before_copies(run: Run, copy: CodeCopy) -> list[str]:
    """A run from before these copies has only the checksums of the files that its config names."""
    now = {str(Path(copy.root, name)): digest for name, digest in copy.files.items()}
    earlier = [setting.code for setting in run.provenance().settings[-1:]]
    edited = [x for code in earlier for x in code if not now.get(x, code[x]).startswith(code[x])]
    return [f"Edited since the run last trained: {', '.join(edited)}."] if edited else []


def _about_links(layout: Layout) -> list[str]:
    limit = formatting.memory(MOST_BYTES)
    return [
        f"{Path(layout.root, name)} would take the run's copy of your code past {limit}, so the "
        "run reads it where it is."
        for name in layout.links
    ]
