"""`marltui try`: forks with and without a change, over the same seeds."""

import os
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

from marltui.client.commands import carry_out, remove
from marltui.client.fork import draft_fork
from marltui.client.studies import start_controller
from marltui.client.sweep import Member
from marltui.config import live
from marltui.config.commands import Checkpoint
from marltui.config.compose import amend
from marltui.config.dotted import is_sharing
from marltui.config.experiment import ScoreMode
from marltui.config.request import parse_overrides
from marltui.config.sharing import check_group
from marltui.errors import MarltuiError, UsageError, suggest
from marltui.launchers.local.claims import claim_on_resume
from marltui.runs.checkpoints import SavedCheckpoint, Score
from marltui.runs.home import home, runs_of
from marltui.runs.lock import take_lock
from marltui.runs.metrics import MetricReader
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.studies import TRIAL_ITERATIONS, TRIAL_SEEDS, StudyFolder, Trial, trials_of
from marltui.studies.members import Members

MOST_SEEDS = 100
EVALUATIONS = 4
# A trial sets these itself.
_OWN = ("seed", "experiment.max_n_iters", "experiment.max_n_frames")
_QUIET: dict[str, object] = {
    "loggers": "[]",
    "create_json": "false",
    "render": "false",
    "checkpoint_interval": "0",
    "keep_checkpoints_num": "1",
}


def start_trial(
    run: Run,
    overrides: Sequence[str],
    iterations: int = TRIAL_ITERATIONS,
    seeds: int = TRIAL_SEEDS,
    *,
    score: str | None = None,
    adopt: bool = False,
    keep: bool = False,
    say: Callable[[str], None] = lambda message: None,
) -> StudyFolder:
    """Returns once the forks are queued. It deletes those of the run's earlier trials."""
    run.require_networks()
    _check(run, overrides, iterations, seeds, adopt)
    wanted, notes = _score_for(run, overrides, score)
    origin = _fresh_checkpoint(run, say)
    folder, lock = _new_folder(run)
    try:
        digits = len(str(2 * seeds - 1))
        names = [f"{folder.name}-{number:0{digits}}" for number in range(2 * seeds)]
        trial = Trial(
            name=folder.name,
            score=wanted,
            notes=notes,
            run=str(run.path),
            checkpoint=origin.id,
            iteration=origin.iteration,
            iterations=iterations,
            overrides=list(overrides),
            runs=names,
            adopt=adopt,
            keep=keep,
        )
        Members(folder.name, "trial").make(dict(zip(names, _forks(run, trial), strict=True)))
        folder.write(trial)
        start_controller(folder, lock)
    except BaseException:
        folder.remove()
        raise
    finally:
        os.close(lock)
    for earlier, study in trials_of(run):
        if study.ended and not study.keep and earlier.name != folder.name:
            with suppress(MarltuiError):  # the user has resumed one
                remove(runs_of(earlier.name))
                earlier.remove()
    return folder


def _check(run: Run, overrides: Sequence[str], iterations: int, seeds: int, adopt: bool) -> None:
    if not overrides:
        raise UsageError("Name the change to try, like experiment.lr=1e-4.")
    if iterations < 1 or not 2 <= seeds <= MOST_SEEDS:
        raise UsageError(f"A trial takes an iteration or more, and from 2 to {MOST_SEEDS} seeds.")
    config, groups = run.config(), list(run.progress().groups)
    for name in amend(config, overrides, forking=True).groups if groups else ():
        check_group(name, groups)
    for key, _ in parse_overrides(overrides):
        if key in _OWN:
            raise UsageError(f"A trial sets {key} itself. See --seeds and --iterations.")
        takes = live.is_live(key, config) or live.can_resume(key, config) or is_sharing(key)
        if adopt and not takes:
            raise UsageError(f"Only a fork can change {key}, so it can't be adopted. Use --keep.")


def _score_for(run: Run, overrides: Sequence[str], key: str | None) -> tuple[Score, list[str]]:
    """Without one of the run's own: the return of the one group that learns or is changed."""
    experiment, groups = run.config()["experiment"], run.progress().groups
    known = MetricReader(run.metrics_path).keys()
    if key and not {key, key.removeprefix("eval_")} & {*known, "team_return"}:
        raise UsageError(f"{run.id} has no metric {key}. {suggest(key, known)}")
    if key := key or experiment.get("score"):
        mode: ScoreMode = experiment["score_mode"] if key == experiment.get("score") else "max"
        return Score(key=key, mode=mode), []
    learners = [name for name, group in groups.items() if group.plays in (None, "past")]
    keys = [key for key, _ in parse_overrides(overrides)]
    named = [name for name in learners if all(f".{name}." in f"{key}." for key in keys)]
    if len(concerned := named or learners) == 1:
        seats = f"eval_return_vs_random/{concerned[0]}"
        lone = len(groups) == 1 and seats in known
        return Score(key=seats if lone else f"return/{concerned[0]}", mode="max"), []
    note = "The score is team_return, in which opposed groups cancel. --score names another."
    opposed = any(key.startswith("eval_return_vs_random/") for key in known)
    return Score(key="team_return", mode="max"), [note] * opposed


def _fresh_checkpoint(run: Run, say: Callable[[str], None]) -> SavedCheckpoint:
    status, newest = run.status(), run.checkpoints.newest()
    behind = newest is None or newest.iteration < status.iteration
    if behind and status.state in (State.RUNNING, State.PAUSED) and status.pid:
        carry_out(run, Checkpoint(lasting=False), say)
    return run.find_checkpoint(None)


def _new_folder(run: Run) -> tuple[StudyFolder, int]:
    taken = (folder.name.rpartition(".try")[2] for folder, _ in trials_of(run))
    for number in count(max(map(int, taken), default=0) + 1):
        folder = StudyFolder(f"{run.id[:50]}.try{number}")
        if not (runs_of(folder.name) or (home() / folder.name).exists()):
            with suppress(FileExistsError):
                folder.path.mkdir(parents=True)
                break
    lock = take_lock(folder.lock_path)
    assert lock is not None, "nobody else knows of the folder yet"
    return folder, lock


def _forks(run: Run, trial: Trial) -> list[Member]:
    config, progress = amend(run.config(), []), run.progress()
    own: dict[str, object] = _QUIET | {
        "max_n_frames": "null",
        "max_n_iters": trial.iteration + trial.iterations,
    }
    own |= {"score": f"'{trial.score.key}'", "score_mode": trial.score.mode}
    own |= {"threads": 1} if config.experiment.threads == "auto" else {}
    own["evaluation"] = trial.score.key.startswith("eval_")
    every = max(trial.iterations // EVALUATIONS, 1)
    own["evaluation_interval"] = every * config.frames_per_iteration
    common = [f"experiment.{key}={value}" for key, value in own.items()]
    # Others for each trial, so that trying again is new evidence.
    generator = random.Random(f"{config.seed} {trial.name.rpartition('.')[2]} {trial.iteration}")
    members = []
    for seed in generator.sample(range(10**6), len(trial.runs) // 2):
        for change in ([], trial.overrides):
            given = [*common, *change, f"seed={seed}"]
            draft = draft_fork(run, trial.checkpoint, given, same_code=True, with_latest=True)
            claim = claim_on_resume(draft.config, progress, None)
            swept = [*change, f"seed={seed}"]
            members.append(Member(draft, swept, claim.model_copy(update={"squeezes_in": True})))
    return members
