"""Runs from Python. Nothing here imports torch."""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, Concatenate

from marltui.client.commands import carry_out
from marltui.client.fork import fork
from marltui.client.jobs import score
from marltui.client.launch import await_start
from marltui.client.launch import launch as launch_run
from marltui.client.preview import preview
from marltui.client.replay import shown_config
from marltui.client.stored_config import as_it_was, compose_stored, origin_of
from marltui.client.studies import remove_with_studies
from marltui.client.sweep import launch_sweep
from marltui.config import commands
from marltui.config.composing.sweep import expand
from marltui.config.sections.sharing import Sharing
from marltui.config.verbs import Command, Typed, Verb
from marltui.errors import MarltuiError, TimedOutError, UsageError
from marltui.runs import home
from marltui.runs.history.metrics import MetricReader
from marltui.runs.run import Run as RunFolder
from marltui.runs.state.identity import folders_of, identity_in
from marltui.runs.trust import trust


def launch(
    *overrides: str,
    config: str | Path | None = None,
    name: str | None = None,
    new_code: bool = False,
) -> "Run":
    """Start a run, and return once it trains. It outlives this process."""
    composed, origin = compose_stored(overrides, Path(config) if config else None, new_code)
    run = launch_run(composed, name, origin)
    await_start(run)
    return Run(run.path)


def sweep(
    *overrides: str,
    config: str | Path | None = None,
    name: str | None = None,
    new_code: bool = False,
) -> list["Run"]:
    """Queue a run for each combination, as `launch -m` does, and return them."""
    file = Path(config) if config else None
    with as_it_was(origin := origin_of(file, new_code)):
        variants = expand(overrides, file)
    _, runs = launch_sweep(variants, name, origin)
    return [Run(run.path) for run in runs]


def list_runs(*names: str) -> list["Run"]:
    """All, or those of the runs and sweeps that are named."""
    if not names:
        return [Run(run.path) for run in home.all_runs()]
    found = {run.path: Run(run.path) for run in home.find_runs(names)}
    whole = {x.path for x in home.find_runs([x for x in names if not home.is_prefix(x)])}
    for name in filter(home.is_prefix, names):
        for path in {run.path for run in home.find_runs([name])} - whole:
            found[path]._prefix = name
    return list(found.values())


def _method(verb: Verb[Typed]) -> Callable[Concatenate["Run", Typed], dict[str, Any]]:
    def send(self: "Run", /, *args: Typed.args, **kwargs: Typed.kwargs) -> dict[str, Any]:
        return self._send(verb(*args, **kwargs))

    own = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
    signature = Signature([own, *verb.signature.parameters.values()])
    send.__dict__["__signature__"], send.__doc__ = signature, verb.summary  # for `help`
    return send


class Run:
    """One run, by id, unique prefix, `"last"` or path.

    A method that acts returns the event that answered it, or raises `MarltuiError` if refused.
    """

    def __init__(self, reference: str | Path) -> None:
        self._found = home.find_run(str(reference))
        self._identity = identity_in(self._found.path)
        self._prefix = str(reference) if home.is_prefix(str(reference)) else None

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def path(self) -> Path:
        with suppress(MarltuiError):
            return self._run.path
        return self._found.path

    @property
    def _run(self) -> RunFolder:
        """The handle follows a run that is renamed, and never takes another with its old name."""
        path = self._found.path
        if self._identity and identity_in(path) != self._identity:
            if len(found := folders_of(self._identity, path, path.parent)) == 1:
                self._found = RunFolder(found[0])
            elif identity_in(path):
                raise MarltuiError(f"{path.name} has been removed, and another run has its name.")
        return self._found

    def _by_whole_name(self) -> RunFolder:
        if self._prefix is not None:
            raise UsageError(
                f"This takes a whole name, and {self._prefix!r} only begins {self.id}."
            )
        return self._run

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def status(self) -> dict[str, Any]:
        return self._run.report()

    def config(self, *, replay: bool = False) -> dict[str, Any]:
        return shown_config(self._run, replay)[0]

    def events(self) -> list[dict[str, Any]]:
        return [event.model_dump() for event in self._run.events.read()]

    def metrics(self, *globs: str) -> list[dict[str, float]]:
        return list(MetricReader.matching(self._run.metrics_path, globs).rows())

    def wait(self, iteration: int | None = None, timeout: float | None = None) -> dict[str, Any]:
        """Until the run ends, or reaches an iteration. Returns its status."""
        began = time.monotonic()
        for status in self._run.watch():
            if iteration is not None and status.has_reached(iteration):
                return self.status()
            if (
                timeout is not None
                and not status.state.ended
                and time.monotonic() - began > timeout
            ):
                raise TimedOutError(f"After {timeout:g} s, {self.id} is still {status.state}.")
        if status.error or iteration is not None:
            raise MarltuiError(status.error or f"{self.id} ended at iteration {status.iteration}.")
        return self.status()

    pause = _method(commands.pause)
    resume = _method(commands.resume)
    checkpoint = _method(commands.checkpoint)
    stop = _method(commands.stop)
    kill = _method(commands.kill)
    set = _method(commands.set_)
    freeze = _method(commands.freeze)
    unfreeze = _method(commands.unfreeze)
    rollback = _method(commands.rollback)

    def share(
        self,
        sharing: Sharing | str,
        *,
        group: str | None = None,
        merge: str = "distill",
        dry_run: bool = False,
    ) -> dict[str, Any]:
        command = commands.share(sharing, group=group, merge=merge)
        if dry_run:
            assert isinstance(command, commands.Share)
            previews = preview(self._run.status(), command)
            return {"groups": {name: each._asdict() for name, each in previews.items()}}
        return self._send(command)

    def fork(
        self,
        *overrides: str,
        at: str | int | None = None,
        name: str | None = None,
        same_code: bool = False,
    ) -> "Run":
        run = fork(self._run, None if at is None else str(at), overrides, name, same_code)
        await_start(run)
        return Run(run.path)

    def evaluate(
        self,
        at: str | int | None = None,
        *,
        overrides: Sequence[str] = (),
        episodes: int | None = None,
        seed: int = 0,
        per_episode: bool = False,
    ) -> dict[str, Any]:
        checkpoint = None if at is None else str(at)
        return score(self._run, checkpoint, episodes, seed, per_episode, overrides)

    def rollouts(self, episodes: int, at: str | int | None = None, seed: int = 0) -> Any:
        """The steps of the episodes that `evaluate` plays, in order, as a PyArrow table."""
        if not (isinstance(episodes, int) and episodes >= 1):
            raise UsageError(f"episodes has to be a whole number from 1 up, not {episodes!r}.")
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "steps.parquet"
            score(self._run, None if at is None else str(at), episodes, seed, record=file)
            from pyarrow import parquet

            return parquet.read_table(file).sort_by(
                [("episode", "ascending"), ("step", "ascending")]
            )

    def remove(self) -> None:
        remove_with_studies([self._by_whole_name()])

    def trust(self) -> None:
        """Allow another user's run to run its code with your rights, now and later."""
        trust(self._run)

    def _send(self, command: Command) -> dict[str, Any]:
        answer = carry_out(self._by_whole_name() if command.is_destructive else self._run, command)
        if answer.kind == "refused":
            raise MarltuiError(f"{self.id} refused {answer.message}")
        return answer.model_dump()
