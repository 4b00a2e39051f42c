"""Going on in VMAS, after the audit has found that the compiled simulator plays another game.

The audit sees only a sample, so the difference may have been there unseen since it began. The run
therefore goes back to that point.
"""

from contextlib import suppress
from typing import Any

from marltui.config.commands import Resume
from marltui.config.dotted import key_of
from marltui.config.live import is_live
from marltui.errors import MarltuiError
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.runtime.recorder import Recorder
from marltui.learner.runtime.reporter import Reporter
from marltui.runs.run import Run
from marltui.runs.state.audit import Audit
from marltui.runs.state.changes import Change
from marltui.runs.state.checkpoints import SavedCheckpoint, number_of


def begin_audit(recorder: Recorder, reporter: Reporter, origin: SavedCheckpoint | None) -> None:
    """Unless it has begun already, on the same scenario."""
    audit, code = reporter.progress.audit, recorder.code.env_checksums if recorder.code else []
    if audit is None or (audit.env_code != code and audit.difference is None):
        reporter.publish(audit=Audit(began_at=origin.id if origin else None, env_code=code))


def abandon(error: DifferenceError, iteration: int, recorder: Recorder, reporter: Reporter) -> None:
    """Once this is on the disk, any learner that starts goes back."""
    origin = origin_of(recorder.run, audit := reporter.progress.audit or Audit())
    later = recorder.changes[len(origin.steering().changes) if origin else 0 :]
    at_once, postponed = _divided(later, origin.iteration if origin else 0, recorder.run.config())
    newest = recorder.run.checkpoints.newest()
    reporter.publish(
        audit=audit.model_copy(
            update={
                "difference": f"in iteration {iteration}, {error}",
                "going_back": True,
                "abandoned_up_to": newest and newest.id,
                "postponed": postponed,
                "at_once": at_once,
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


def arrive(recorder: Recorder, reporter: Reporter) -> None:
    """Or a resume would go on from the abandoned stretch."""
    recorder.skipped = list((reporter.progress.audit or Audit()).skipped)
    recorder.checkpoint("rollback")
    reporter.update_audit(going_back=False)


def origin_of(run: Run, audit: Audit) -> SavedCheckpoint | None:
    """Where the audit began. If that checkpoint is lost, the nearest before it, or the start."""
    last = number_of(audit.began_at) if audit.began_at else 0
    for saved in reversed(run.checkpoints.saved()):
        if number_of(saved.id) == last or (number_of(saved.id) < last and not saved.abandoned):
            with suppress(MarltuiError):
                saved.verify()
                return saved
    return None


def _divided(
    changes: list[Change], start: int, config: dict[str, Any]
) -> tuple[list[Change], list[Change]]:
    """Into `at_once` and `postponed`. The schedule and the callbacks make their own again."""
    at_once, postponed = [], []
    for change in (x for x in changes if x.scheduled is None and x.callback is None):
        if not isinstance(command := change.command, Resume):
            postponed.append(change)
            continue
        can_wait = command.overrides if change.iteration > start else []
        live = [text for text in can_wait if is_live(key_of(text), config)]
        rest = Resume(overrides=[x for x in command.overrides if x not in live], code=command.code)
        if live:
            postponed.append(change.model_copy(update={"command": Resume(overrides=live)}))
        if rest != Resume():
            at_once.append(change.model_copy(update={"command": rest}))
    return at_once, postponed
