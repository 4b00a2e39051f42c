"""Evaluating runs, and storing each one's result under a name.

`python -m marltui.client.evaluations RUN_FOLDER FOLDER` is the Slurm job of one evaluation.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from marltui.client.jobs import score
from marltui.client.sources import pin_overrides
from marltui.config.composing.compose import for_evaluation
from marltui.config.composing.validation import validate
from marltui.config.dotted import flattened, key_of
from marltui.config.schema import SlurmConfig
from marltui.errors import MarltuiError, one_line
from marltui.launchers.local.claims import claim_on_resume
from marltui.launchers.local.evaluations import EvaluationQueue, LocalEvaluation
from marltui.launchers.slurm import has_slurm, submit_evaluation
from marltui.processes import python
from marltui.runs.control.lifecycle import Lifecycle, Queued
from marltui.runs.control.scheduler import job_waiting, slurm
from marltui.runs.history.log import last_words
from marltui.runs.home import home
from marltui.runs.run import Run
from marltui.runs.state.evaluations import StoredEvaluation
from marltui.runs.storage.files import Record, write_record
from marltui.runs.trust import require_trust

Outcome = dict[str, Any] | MarltuiError
REQUEST, OUTCOME, LOG = "request.json", "outcome.json", "log.txt"


class EvaluationRequest(Record):
    name: str | None
    """What to store the result as."""
    at: str | None
    overrides: list[str]
    episodes: int | None
    seed: int
    per_episode: bool


def evaluate_now(
    run: Run, request: EvaluationRequest, record: Path | None = None
) -> dict[str, Any]:
    saved, overrides = run.find_checkpoint(request.at), request.overrides
    stored = saved.steering().config  # a live run may prune the checkpoint meanwhile
    given = request.episodes, request.seed, request.per_episode
    result = score(run, saved.id, *given, overrides, record)
    if request.name is not None:
        about = {"frames": saved.frames, "settings": _settings(stored, overrides)}
        run.evaluations.write(request.name, StoredEvaluation.model_validate(result | about))
    return result


def evaluate_in_turn(
    runs: Sequence[Run], request: EvaluationRequest, say: Callable[[str], None]
) -> Generator[Outcome, None, None]:
    """Queue each here or on Slurm, and yield the outcomes in the order of the runs.

    One fault stops no other. Closing the generator cancels those that still wait.
    """
    require_trust(runs)
    with ExitStack() as stack:
        queue = stack.enter_context(closing(EvaluationQueue()))
        evaluations = [_submit(run, request, queue, stack) for run in runs]
        for run, each in zip(runs, evaluations, strict=True):
            if isinstance(each, MarltuiError):
                yield each
                continue
            told = False
            while (outcome := each.outcome()) is None:
                if each.waits_for and not told:
                    say(f"The evaluation of {run.id} is queued: {each.waits_for}.")
                    told = True
                queue.step()
            yield outcome


class SlurmEvaluation:
    """A job, which shares a private folder in the home with the command that waits for it."""

    def __init__(self, run: Run, request: EvaluationRequest, launcher: SlurmConfig, folder: Path):
        self._run, self._folder = run, folder
        self.waits_for: str | None = None
        write_record(folder / REQUEST, request)
        (folder / OUTCOME).touch()  # NFS shows a new file much later than new content
        command = python(__name__, run.path, folder)
        self._job = Lifecycle(Queued(), **submit_evaluation(run, launcher, command, folder / LOG))
        self._is_over = False

    def outcome(self) -> Outcome | None:
        """None while the job waits or runs."""
        waits, self.waits_for = job_waiting(self._folder, self._job)  # first: it writes, then ends
        text = (self._folder / OUTCOME).read_text()
        self._is_over = text.endswith("\n") or not waits
        if text.endswith("\n"):
            said = json.loads(text)
            return said.get("result") or MarltuiError(said["error"])
        if waits:
            return None
        words = last_words(self._folder / LOG, 0)
        return MarltuiError(f"Evaluating {self._run.id} failed. {self.waits_for}{words}")

    def close(self) -> None:
        if not self._is_over:
            with suppress(MarltuiError):
                slurm("scancel", str(self._job.job), cluster=self._job.cluster)


def _submit(
    run: Run, request: EvaluationRequest, queue: EvaluationQueue, stack: ExitStack
) -> LocalEvaluation | SlurmEvaluation | MarltuiError:
    try:
        # A missing checkpoint, a bad override or a question of trust shouldn't wait for its turn.
        stored = run.find_checkpoint(request.at).steering().config
        if request.overrides:
            pin_overrides(request.overrides, for_evaluation(stored, request.overrides), run.path)
        config = validate(run.config())
        if isinstance(config.launcher, SlurmConfig) and has_slurm():
            scratch = tempfile.TemporaryDirectory("", ".eval-", home(), ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(scratch)).absolute()
            job = SlurmEvaluation(run, request, config.launcher, folder)
            return stack.enter_context(closing(job))
        claim = claim_on_resume(config, run.progress(), None)
        claim = claim.model_copy(update={"gpu_memory": 0, "further": ()})
        return queue.add(run.sweep() or "", claim, partial(_attempt, run, request))
    except (MarltuiError, OSError) as error:
        return _fault(run, error)


def _attempt(run: Run, request: EvaluationRequest) -> Outcome:
    try:
        return evaluate_now(run, request)
    except (MarltuiError, OSError) as error:
        return _fault(run, error)


def _fault(run: Run, error: Exception) -> MarltuiError:
    words = one_line(error)
    return MarltuiError(words if run.id in words else f"{run.id}: {words}")


def _settings(stored: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """The settings that the overrides name, as the evaluation had them."""
    config, typed = for_evaluation(stored, overrides), [key_of(text) for text in overrides]
    values = flattened(config.plain()) | {"task.name": config.task.title}
    return {k: x for k, x in values.items() if any(f"{k}.".startswith(f"{y}.") for y in typed)}


def _main(run_folder: Path, folder: Path) -> None:
    request = EvaluationRequest.model_validate_json((folder / REQUEST).read_bytes())
    outcome = _attempt(Run(run_folder), request)
    said = {"error": str(outcome)} if isinstance(outcome, MarltuiError) else {"result": outcome}
    (folder / OUTCOME).write_text(json.dumps(said) + "\n")


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
