"""A new run that goes on from another's checkpoint, and needs nothing of it afterwards."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from marltui.client.code import Taken, take_code
from marltui.client.create import Draft
from marltui.client.launch import launch_draft
from marltui.client.sources import pin_overrides
from marltui.config.checks.extras import check_installed
from marltui.config.commands import Resume, Share
from marltui.config.composing.compose import amend
from marltui.config.dotted import is_sharing
from marltui.config.sections.sharing import sharing_by_group
from marltui.config.verbs import Command
from marltui.launchers.slurm import has_slurm
from marltui.runs.history.events import Event
from marltui.runs.history.metrics import MetricReader, MetricWriter
from marltui.runs.run import Run
from marltui.runs.state.audit import Audit
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import STEERING
from marltui.runs.state.records import Progress
from marltui.runs.storage.files import link_or_copy, write_record
from marltui.runs.trust import require_trust
from marltui.vault import hide_as_in


def fork(
    parent: Run, at: str | None, overrides: Sequence[str], name: str | None, same_code: bool = False
) -> Run:
    """Returns at once, as `launch` does."""
    return launch_draft(draft_fork(parent, at, overrides, same_code), name)


def commands_for(
    overrides: Sequence[str], config: Mapping[str, Any], groups: Sequence[str]
) -> list[Command]:
    """A `Share` for each group that they switch, after a `Resume` with the rest."""
    commands: list[Command] = []
    if settings := [text for text in overrides if not is_sharing(text)]:
        commands.append(Resume(overrides=settings))
    if len(settings) < len(overrides):
        blank = {**config, "experiment": config["experiment"] | {"share_policy_params": {}}}
        wanted = amend(blank, overrides, forking=True).experiment.share_policy_params
        for group, sharing in sharing_by_group(wanted, groups).items():
            if not isinstance(wanted, dict) or group in wanted:
                commands.append(Share(sharing=sharing, group=group))
    return commands


def draft_fork(
    parent: Run,
    at: str | None,
    overrides: Sequence[str],
    same_code: bool,
    with_latest: bool = False,
) -> Draft:
    """`with_latest` keeps the changes that follow the checkpoint, as naming none does."""
    origin = parent.find_checkpoint(at)
    origin.verify()
    require_trust([parent])
    steering = origin.steering()
    # The learner reads them again, by when a name may stand for other weights.
    overrides = pin_overrides(
        overrides, amend(steering.config, overrides, forking=True), parent.path
    )
    config = amend(steering.config, overrides, forking=True)
    overrides = hide_as_in(overrides, config)
    check_installed(config)
    if config.launcher.name == "slurm" and not has_slurm():  # copied from a cluster
        config = config.model_copy(update={"launcher": config.launcher.as_local()})

    # The newest checkpoint may be the one from just before the parent's latest change.
    latest = parent.progress().changes_since(origin) if at is None or with_latest else []
    commands: list[Command] = [change.command for change in latest]
    commands += commands_for(overrides, steering.config, list(parent.progress().groups))
    # The parent's checkpoints stay behind, so its changes can't be undone here.
    steering.changes = [change.model_copy(update={"undo": None}) for change in steering.changes]
    working_directory = parent.manifest().working_directory

    def inherit(run: Run) -> None:
        def copy_checkpoint(folder: Path) -> dict[str, str]:
            linked = {name: x for name, x in origin.checksums.items() if name != STEERING}
            for name in (x for x in linked if (origin.path / x).is_file()):  # replay may be lost
                link_or_copy(origin.path / Path(name).name, folder / Path(name).name)
            write_record(folder / STEERING, steering)
            return linked

        history = MetricReader(parent.metrics_path, tip=origin.metrics_segment)
        writer = MetricWriter(run.metrics_path)
        writer.adopt(history.read(last=origin.iteration))
        saved = run.checkpoints.add(
            copy_checkpoint,
            iteration=origin.iteration,
            frames=origin.frames,
            reason="fork",
            returns=origin.returns,
            score=origin.score,
            metrics_segment=writer.segment,
        )
        run.write_launch_config(parent.launch_config())
        run.code.inherit(parent.code)
        added = [Change(iteration=origin.iteration, command=command) for command in commands]
        taken = Taken()
        if not same_code:
            taken = take_code(run, config.plain(), working_directory, steering.changes + added)
        if taken.new:
            added.append(Change(iteration=origin.iteration, command=Resume(code=taken.new)))
        # The same scenario would differ from its kernel again.
        earlier = parent.progress().audit or Audit()
        inherited = None if taken.new else earlier.difference
        run.write_progress(
            Progress(
                checkpoint=saved,
                changes=steering.changes + added,
                machine=parent.progress().machine,
                audit=Audit(difference=inherited) if inherited else None,
            )
        )
        message = " ".join([f"forked from {parent.id} at {origin.id}", *overrides])
        run.events.append(Event(iteration=origin.iteration, kind="forked", message=message))
        notices = list(taken.notices)
        if not config.iterations_left(origin.iteration, origin.frames):
            notices.append(
                f"{origin.id} is at the run's end, so the fork has nothing to train. Resume it "
                "with a higher experiment.max_n_iters or max_n_frames."
            )
        for notice in notices:
            run.events.append(Event(iteration=origin.iteration, kind="notice", message=notice))

    return Draft(config, inherit, parent)
