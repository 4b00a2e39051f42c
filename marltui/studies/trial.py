"""A trial's controller: it waits for the forks, gives the verdict, and adopts the change."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from marltui import formatting
from marltui.client.commands import broadcast, carry_out, remove
from marltui.client.fork import commands_for
from marltui.config import live
from marltui.config.commands import Kill, Pause, Resume, set_
from marltui.config.compose import amend
from marltui.config.dotted import key_of
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.reports.samples import read_track
from marltui.reports.statistics import mean_difference
from marltui.runs.home import runs_of
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.runs.studies import StudyFolder, Trial
from marltui.studies.members import Members

# The forks are scored over this last share of their iterations, once the change has had time.
SCORED_SHARE = 0.5


class TrialController:
    def __init__(self, folder: StudyFolder, trial: Trial) -> None:
        self._folder, self._trial, self._members = folder, trial, Members(trial.name, "trial")

    def step(self) -> None:
        trial, wish = self._trial, self._folder.wish()
        if wish.state == "stopped":
            self._discard()
            trial.state = "stopped"
            return
        trial.state = wish.state
        statuses = [self._members.status(name) for name in trial.runs]
        failed = (each for each in statuses if each.state is State.FAILED)
        if unable := [each for each in failed if not Run(each.path).progress().ready]:
            self._discard()
            trial.state, trial.error = "failed", f"A fork couldn't start. {unable[0].error}"
        elif all(each.state.ended for each in statuses):
            self._judge(statuses)
            self._conclude()

    def _judge(self, statuses: Sequence[Status]) -> None:
        trial, scores = self._trial, [*map(self._score, statuses)]
        pairs = zip(scores[::2], scores[1::2], strict=True)
        differences = [new - old for old, new in pairs if old is not None and new is not None]
        failed = [[x for x in statuses[arm::2] if x.state.ended_badly] for arm in (0, 1)]
        trial.verdict = "unclear"
        for arm, word in zip(failed, ("without", "with"), strict=True):
            if arm:
                forks = formatting.counted(len(arm), "fork")
                trial.notes.append(f"{forks} {word} the change failed. {arm[0].error}")
        if len(differences) > 1:
            estimate = mean_difference(differences)
            assert estimate.low is not None
            assert estimate.high is not None
            trial.difference, trial.interval = estimate.value, (estimate.low, estimate.high)
            trial.baseline = fmean(score for score in scores[::2] if score is not None)
            if estimate.low > 0 or estimate.high < 0:
                gains = (estimate.value > 0) == (trial.score.mode == "max")
                trial.verdict = "worse" if not gains else "unclear" if failed[1] else "better"
        elif not any(failed):
            trial.notes.append(f"Too few forks measured {trial.score.key}. Try more --iterations.")
        most_changed_ones_failed = len(failed[1]) > len(statuses[1::2]) / 2
        if most_changed_ones_failed and not failed[0]:
            trial.verdict = "worse"

    def _score(self, status: Status) -> float | None:
        trial = self._trial
        start = trial.iteration + int(trial.iterations * (1 - SCORED_SHARE))
        track = read_track(Run(status.path), trial.score.key, start)
        return float(track.values.mean()) if track and status.state is State.FINISHED else None

    def _conclude(self) -> None:
        trial, run = self._trial, Run(Path(self._trial.run))
        try:
            if trial.adopt and trial.verdict == "better":
                adopt(run, trial.overrides)
                trial.adopted = True
        except MarltuiError as error:
            trial.notes.append(f"It couldn't be adopted. {error}")
        with suppress(MarltuiError, OSError):  # the run may be gone
            run.say("notice", f"Trial {trial.name}: {trial}")
        for name in [] if trial.keep else trial.runs:
            shutil.rmtree(self._members.run(name).checkpoints.folder, ignore_errors=True)
        trial.state = "finished"

    def _discard(self) -> None:
        list(broadcast(runs := runs_of(self._trial.name), Kill()))
        remove(runs)


def adopt(run: Run, overrides: Sequence[str]) -> None:
    """By ordinary commands. A setting that isn't live takes a new learner."""
    config, commands = run.config(), list[Command]()
    for command in commands_for(overrides, config, list(run.progress().groups)):
        if not isinstance(command, Resume):
            commands.append(command)
            continue
        at_once = [text for text in command.overrides if live.is_live(key_of(text), config)]
        commands += [set_(*at_once)] if at_once else []
        if others := [text for text in command.overrides if text not in at_once]:
            amend(config, others)  # raises before the run is paused
            if (state := run.status().state) is not State.RUNNING:
                raise MarltuiError(f"{run.id} is {state}. Resume it with {' '.join(overrides)}.")
            commands += [Pause(release=True), Resume(overrides=others, same_code=True)]
    for command in commands:
        if (answer := carry_out(run, command)).kind == "refused":
            raise MarltuiError(answer.message)
