"""Putting runs in a sweep's queue, or in Slurm's: all of them, or none."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, chdir
from typing import NamedTuple

from marltui.client.code import keep_data_of
from marltui.client.create import Draft, publish, write_files
from marltui.client.origin import Origin
from marltui.client.sources import pin_once, with_pinned
from marltui.config.composing.sweep import Variant
from marltui.config.schema import SlurmConfig
from marltui.launchers.local.claims import Size, claim_of, sizes_of
from marltui.launchers.local.queue import joining
from marltui.launchers.slurm import submit_array, submit_run
from marltui.runs.control.lifecycle import Lifecycle, Queued
from marltui.runs.home import all_or_none, make_sweep_folders
from marltui.runs.run import Run
from marltui.runs.state.records import Claim, Progress, StudyKind
from marltui.runs.studies import claim_sweep_name


class Member(NamedTuple):
    draft: Draft
    swept: list[str]
    claim: Claim | None
    """A run on Slurm needs no claim."""

    @classmethod
    def of(cls, variant: Variant, size: Size | None, draft: Draft) -> "Member":
        config = variant.config
        length, memory = config.iterations_left(0, 0), size.memory if size else None

        def prepare(run: Run) -> None:
            run.write_progress(Progress(total_iterations=length, memory=memory))
            draft.prepare(run)

        claim = claim_of(config, size.machine, memory) if size else None
        return cls(draft._replace(prepare=prepare), variant.swept, claim)


def launch_sweep(
    variants: Sequence[Variant], name: str | None = None, origin: Origin | None = None
) -> tuple[str, list[Run]]:
    """Returns the sweep's name and its runs."""
    claim_sweep_name(name)  # before the slow part
    sources = pin_once([x.config for x in variants], origin.folder if origin else None)
    pinned = {typed: x.reference for typed, x in sources.items()}
    drafts = [Draft(with_pinned(each.config, pinned), origin=origin) for each in variants]
    members = members_for(drafts, [each.swept for each in variants])
    sweep, runs = make_sweep_folders(name, len(variants))
    enqueue(sweep, runs, members)
    return sweep, runs


def members_for(drafts: Sequence[Draft], swept: Sequence[list[str]]) -> list[Member]:
    """Plan each run with its own code. None is planned for Slurm, since a login node may not."""
    variants = [Variant(own, each.config) for each, own in zip(drafts, swept, strict=True)]
    by_code = defaultdict[tuple[str, ...], list[int]](list)
    for place, draft in enumerate(drafts if drafts[0].config.launcher.name == "local" else ()):
        by_code[draft.origin.code_key if draft.origin else ()].append(place)
    sizes: dict[int, Size] = {}
    for places in by_code.values():
        with ExitStack() as stack:
            if origin := drafts[places[0]].origin:
                stack.enter_context(origin.as_it_was())
                stack.enter_context(chdir(origin.working_directory))
            sizes |= zip(places, sizes_of([variants[x] for x in places]), strict=True)
    return [
        Member.of(variant, sizes.get(place), draft)
        for place, (variant, draft) in enumerate(zip(variants, drafts, strict=True))
    ]


def enqueue(
    sweep: str, runs: Sequence[Run], members: Sequence[Member], study: StudyKind | None = None
) -> None:
    """`runs` are empty folders. A study's runs come a few at a time, so they are no array."""
    with all_or_none(runs), ExitStack() as stack:
        drafts = [(run, member.draft) for run, member in zip(runs, members, strict=True)]
        for run, draft in drafts:
            write_files(run, draft)
        keep_data_of([(run, draft.config) for run, draft in drafts if draft.copies_code])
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
