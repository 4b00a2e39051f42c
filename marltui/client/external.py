"""`marltui exec`: a run whose learner is the user's own command."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from marltui.client.create import Draft
from marltui.client.launch import launch_draft
from marltui.client.sweep import Member, enqueue
from marltui.config.composing.external import compose_external
from marltui.errors import UsageError
from marltui.launchers.local.claims import UNPLANNED_HOST_MEMORY, WHOLE_GPU
from marltui.launchers.local.environment import leave_environment
from marltui.runs.home import make_run_folder, runs_of
from marltui.runs.run import Run
from marltui.runs.state.records import Claim
from marltui.runs.studies import claim_sweep_name


def execute(
    words: Sequence[str],
    name: str | None,
    sweep: str | None = None,
    gpu: bool = False,
    variables: Sequence[str] = (),
) -> Run:
    """Returns at once. With `sweep`, the run joins that sweep's queue under the next number."""
    config, stored = compose_external(words, variables)
    draft = Draft(config, external=stored)
    if sweep is None:
        if gpu:
            raise UsageError("--gpu is for a run that waits in a --queue.")
        return launch_draft(draft, name)
    if name is not None:
        raise UsageError("A run in a --queue is named after that, so it takes no --name.")
    if not (earlier := runs_of(sweep)):
        claim_sweep_name(sweep)
    if any(run.manifest().study for run in earlier):
        raise UsageError(f"{sweep} is a trial or a search. Choose another name for the --queue.")
    for number in count(len(earlier)):
        with suppress(UsageError):
            run = make_run_folder(f"{sweep}-{number:02}")
            break
    claim = Claim(
        cores=1 if config.experiment.threads == "auto" else config.experiment.threads,
        host_memory=UNPLANNED_HOST_MEMORY,
        gpu_memory=WHOLE_GPU * gpu,
        max_parallel=config.launcher.max_parallel,
    )
    is_local = config.launcher.name == "local"
    enqueue(
        sweep,
        [run],
        [Member(draft._replace(prepare=leave_environment) if is_local else draft, [], claim)],
    )
    return run
