"""A trial's controller: it waits for the forks, gives the verdict, and adopts the change."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from marltui import formatting
from marltui.client.commands import carry_out, discard
from marltui.client.fork import commands_for
from marltui.config import live
from marltui.config.commands import Pause, Resume, set_
from marltui.config.composing.compose import amend
from marltui.config.dotted import key_of
from marltui.config.verbs import Command
from marltui.errors import MarltuiError
from marltui.reports.statistics import mean_difference
from marltui.runs.control.status import Status
from marltui.runs.home import runs_of
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.runs.studies import StudyFolder, Trial
from marltui.studies.members import Members
from marltui.studies.trial_scores import Pair, TrialScores


class TrialController:
    def __init__(self, folder: StudyFolder, trial: Trial) -> None:
        self._folder, self._trial, self._members = folder, trial, Members(trial)
        self._scores = TrialScores(trial)

    def step(self) -> None:
        trial, request = self._trial, self._folder.request()
        if request.state == "stopped":
            self._discard()
            trial.state = "stopped"
            return
        trial.state = request.state
        statuses = [self._members.status(name) for name in trial.runs]
        failed = (each for each in statuses if each.state is State.FAILED)
        if unable := [each for each in failed if not Run(each.path).progress().ready]:
            self._discard()
            trial.state, trial.error = "failed", f"A fork couldn't start. {unable[0].error}"
        elif all(each.state.ended for each in statuses):
            pairs = self._scores.pairs(statuses)
            if pairs is not None:
                self._judge(statuses, pairs)
                self._conclude()

    def _judge(self, statuses: Sequence[Status], pairs: Sequence[Pair]) -> None:
        trial, differences = self._trial, [new - old for old, new in pairs]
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
            trial.baseline = fmean(old for old, _ in pairs)
            if estimate.low > 0 or estimate.high < 0:
                gains = (estimate.value > 0) == (trial.score.mode == "max")
                trial.verdict = "worse" if not gains else "unclear" if failed[1] else "better"
        elif not trial.notes:
            trial.notes.append(f"Too few forks measured {trial.score.key}. Try more --iterations.")
        most_changed_ones_failed = len(failed[1]) > len(statuses[1::2]) / 2
        if most_changed_ones_failed and not failed[0]:
            trial.verdict = "worse"

    def _conclude(self) -> None:
        trial, run = self._trial, self._trial.subject()
        try:
            if trial.adopt and trial.verdict == "better":
                if run is None:
                    raise MarltuiError(f"{trial.run} is gone.")
                adopt(run, trial.overrides)
                trial.adopted = True
        except MarltuiError as error:
            trial.notes.append(f"It couldn't be adopted. {error}")
        with suppress(MarltuiError, OSError):
            if run is not None:
                run.say("notice", f"Trial {trial.name}: {trial}")
        for fork in [] if trial.keep else runs_of(trial.name):
            shutil.rmtree(fork.checkpoints.folder, ignore_errors=True)
        trial.state = "finished"

    def _discard(self) -> None:
        self._scores.cancel()
        discard(runs_of(self._trial.name))


def adopt(run: Run, overrides: Sequence[str]) -> None:
    """Apply a change by ordinary commands. A setting that isn't live takes a new learner."""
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
