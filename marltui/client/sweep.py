"""Putting runs in a sweep's queue, or in Slurm's: all of them, or none."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from marltui.client.create import Draft, publish, write_files
from marltui.config.schema import Config, SlurmConfig
from marltui.config.sweep import Variant
from marltui.launchers.local.claims import Size, claim_of, sizes_of
from marltui.launchers.local.queue import joining
from marltui.launchers.slurm import submit_array, submit_run
from marltui.runs.forecast import Forecast
from marltui.runs.home import all_or_none, check_sweep_name, make_sweep_folders
from marltui.runs.lifecycle import Lifecycle, Queued
from marltui.runs.records import Claim, Progress, StudyKind
from marltui.runs.run import Run


class Member(NamedTuple):
    draft: Draft
    swept: list[str]
    claim: Claim | None
    """None on Slurm."""

    @classmethod
    def of(cls, variant: Variant, size: Size | None) -> "Member":
        config = variant.config
        draft = Draft(config, partial(_say_what_is_known, config, size.memory if size else None))
        return cls(
            draft, variant.swept, claim_of(config, size.machine, size.memory) if size else None
        )


def launch_sweep(variants: Sequence[Variant], name: str | None = None) -> tuple[str, list[Run]]:
    """Returns its name and its runs. For Slurm no env is built, as a login node may not."""
    check_sweep_name(name)  # before the slow part
    local = variants[0].config.launcher.name == "local"
    sizes: Sequence[Size | None] = sizes_of(variants) if local else [None] * len(variants)
    sweep, runs = make_sweep_folders(name, len(variants))
    enqueue(sweep, runs, [*map(Member.of, variants, sizes)])
    return sweep, runs


def enqueue(
    sweep: str, runs: Sequence[Run], members: Sequence[Member], study: StudyKind | None = None
) -> None:
    """`runs` are empty folders. A study's come a few at a time, and so are no Slurm array."""
    with all_or_none(runs), ExitStack() as stack:
        for run, member in zip(runs, members, strict=True):
            write_files(run, member.draft)
        if not isinstance(launcher := members[0].draft.config.launcher, SlurmConfig):
            place = Queued(stack.enter_context(joining(sweep)))
            lifecycles = [Lifecycle(place, claim=member.claim) for member in members]
        elif study is None:
            lifecycles = [Lifecycle(Queued(), **x) for x in submit_array(sweep, runs, launcher)]
        else:
            lifecycles = [Lifecycle(Queued(), **submit_run(x, launcher, sweep)) for x in runs]
        for run, member, lifecycle in zip(runs, members, lifecycles, strict=True):
            run.enter_queue(lifecycle)
            publish(run, member.draft, sweep=sweep, swept=member.swept, study=study)


def _say_what_is_known(config: Config, memory: Forecast | None, run: Run) -> None:
    run.write_progress(Progress(total_iterations=config.iterations_left(0, 0), memory=memory))
