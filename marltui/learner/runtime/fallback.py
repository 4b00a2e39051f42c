"""Going on in VMAS, after the audit has found that the compiled simulator plays another game.

The audit sees only a sample, so the difference may have been there unseen since it began. The run
therefore goes back to that point.
"""

from contextlib import suppress

from marltui.config.commands import Resume
from marltui.errors import MarltuiError
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.runtime.recorder import Recorder
from marltui.learner.runtime.reporter import Reporter
from marltui.runs.audit import Audit
from marltui.runs.changes import Change
from marltui.runs.checkpoints import SavedCheckpoint, number_of
from marltui.runs.records import Progress
from marltui.runs.run import Run


def begin_audit(recorder: Recorder, reporter: Reporter, origin: SavedCheckpoint | None) -> None:
    """Unless it has begun already, on the same scenario."""
    audit, code = reporter.progress.audit, recorder.code.env_checksums if recorder.code else []
    if audit is None or (audit.env_code != code and audit.difference is None):
        reporter.publish(audit=Audit(began_at=origin.id if origin else None, env_code=code))


def abandon(error: DifferenceError, iteration: int, recorder: Recorder, reporter: Reporter) -> None:
    """Once this is on the disk, any learner that starts goes back."""
    origin = _origin(recorder.run, audit := reporter.progress.audit or Audit())
    later = _changes_after(origin, reporter.progress)
    own = [x for x in later if x.scheduled is None and x.callback is None]
    newest = recorder.run.checkpoints.newest()
    reporter.publish(
        audit=audit.model_copy(
            update={
                "difference": f"in iteration {iteration}, {error}",
                "going_back": True,
                "abandoned_up_to": newest and newest.id,
                "postponed": [x for x in own if not isinstance(x.command, Resume)],
                "skipped": recorder.skipped,
            }
        )
    )
    place = f"checkpoint {origin.id}" if origin else "its start"
    reporter.event(
        "notice",
        f"The compiled simulator differs from VMAS: in iteration {iteration}, {error}. The run "
        f"goes on in VMAS from {place}, and what it trained since then is abandoned.",
    )
    with suppress(Exception):  # a simulator that has raised may be past saving
        left = recorder.checkpoint("change", patient=False)
        reporter.update_audit(abandoned_up_to=left)


def way_back(run: Run, progress: Progress) -> tuple[SavedCheckpoint | None, list[Change]]:
    """The checkpoint, and what later resumes have set, which holds from there on."""
    origin = _origin(run, progress.audit or Audit())
    return origin, [x for x in _changes_after(origin, progress) if isinstance(x.command, Resume)]


def arrive(recorder: Recorder, reporter: Reporter) -> None:
    """Or a resume would go on from the abandoned stretch."""
    recorder.skipped = list((reporter.progress.audit or Audit()).skipped)
    recorder.checkpoint("rollback")
    reporter.update_audit(going_back=False)


def _origin(run: Run, audit: Audit) -> SavedCheckpoint | None:
    """If that checkpoint has been deleted or damaged, the nearest one before it, or the start."""
    last = number_of(audit.began_at) if audit.began_at else 0
    for saved in reversed(run.checkpoints.saved()):
        if number_of(saved.id) == last or (number_of(saved.id) < last and not saved.abandoned):
            with suppress(MarltuiError):
                saved.verify()
                return saved
    return None


def _changes_after(origin: SavedCheckpoint | None, progress: Progress) -> list[Change]:
    return progress.changes[len(origin.steering().changes) if origin else 0 :]
