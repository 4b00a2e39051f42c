"""Launching a sweep: all of its runs, or none."""

from collections.abc import Sequence
from functools import partial

from marltui.client.create import all_or_none, publish, write_files
from marltui.config.schema import Config, SlurmConfig
from marltui.config.sweep import Variant
from marltui.launchers.local.claims import claim_of, sizes_of
from marltui.launchers.local.queue import joining
from marltui.launchers.slurm import submit_array
from marltui.runs.forecast import Forecast
from marltui.runs.home import check_sweep_name, make_sweep_folders
from marltui.runs.lifecycle import (
    Lifecycle,
    Queued,
)
from marltui.runs.records import Progress
from marltui.runs.run import Run


def launch_sweep(variants: Sequence[Variant], name: str | None = None) -> tuple[str, list[Run]]:
    """Returns its name and its runs, once all are queued."""
    check_sweep_name(name)  # before the slow part
    if isinstance(launcher := variants[0].config.launcher, SlurmConfig):
        return _submit(variants, name, launcher)
    return _enqueue(variants, name)


def _enqueue(variants: Sequence[Variant], name: str | None) -> tuple[str, list[Run]]:
    sizes = sizes_of(variants)
    sweep, runs = make_sweep_folders(name, len(variants))
    with all_or_none(runs):
        for run, (_, config), size in zip(runs, variants, sizes, strict=True):
            write_files(run, config, partial(_say_what_is_known, config, size.memory))
        with joining(sweep) as dispatcher:
            for run, (swept, config), size in zip(runs, variants, sizes, strict=True):
                claim = claim_of(config, size.machine, size.memory)
                run.enter_queue(Lifecycle(Queued(dispatcher), claim=claim))
                publish(run, config, sweep=sweep, swept=swept)
    return sweep, runs


def _submit(
    variants: Sequence[Variant], name: str | None, launcher: SlurmConfig
) -> tuple[str, list[Run]]:
    """No env is built here, since a login node may be unable to."""
    sweep, runs = make_sweep_folders(name, len(variants))
    with all_or_none(runs):
        for run, (_, config) in zip(runs, variants, strict=True):
            write_files(run, config, partial(_say_what_is_known, config, None))
        jobs = submit_array(sweep, runs, launcher)
        for run, (swept, config), job in zip(runs, variants, jobs, strict=True):
            run.enter_queue(Lifecycle(Queued(), **job))
            publish(run, config, sweep=sweep, swept=swept)
    return sweep, runs


def _say_what_is_known(config: Config, memory: Forecast | None, run: Run) -> None:
    run.write_progress(Progress(total_iterations=config.iterations_left(0, 0), memory=memory))
