"""`marltui try`: forks with and without a change, over the same seeds."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress

from marltui.client.commands import carry_out
from marltui.client.fork import draft_fork
from marltui.client.sources import pin_overrides
from marltui.client.studies import clear_away, start_controller
from marltui.client.sweep import Member
from marltui.config import live
from marltui.config.commands import Checkpoint
from marltui.config.composing.compose import amend
from marltui.config.dotted import is_sharing
from marltui.config.reading.request import parse_overrides
from marltui.config.schema import Config
from marltui.config.sections.experiment import ScoreMode
from marltui.config.sections.sharing import check_group
from marltui.errors import MarltuiError, UsageError, suggest
from marltui.launchers.local.claims import claim_on_resume
from marltui.runs.history.metrics import MetricReader
from marltui.runs.home import folder_names
from marltui.runs.run import Run, sweep_in
from marltui.runs.state.checkpoints import SavedCheckpoint, Score
from marltui.runs.state.records import State
from marltui.runs.studies import TRIAL_ITERATIONS, TRIAL_SEEDS, StudyFolder, Trial, trials_of
from marltui.runs.trust import require_trust
from marltui.studies.fairness import episodes_for, equal_iterations, game_of, is_of_episodes
from marltui.studies.members import Members
from marltui.studies.scores import default_score
from marltui.vault import hide_as_in

MOST_SEEDS = 100
EVALUATIONS = 4
# A trial sets these itself.
_OWN = ("seed", "experiment.max_n_iters", "experiment.max_n_frames")
_QUIET: dict[str, object] = {
    "loggers": "[]",
    "create_json": "false",
    "render": "false",
    "final_episodes": "0",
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
    """Returns once the forks are queued, and those of the run's earlier trials are deleted."""
    run.require_networks()
    _check(run, overrides, iterations, seeds, adopt)
    require_trust([run])
    overrides = pin_overrides(overrides, amend(run.config(), overrides, forking=True), run.path)
    overrides = hide_as_in(overrides, amend(run.config(), overrides, forking=True))
    wanted = _score_for(run, overrides, score)
    sides = amend(run.config(), []), amend(run.config(), overrides, forking=True)
    episodes = _episodes_for(*sides, wanted.key)
    lengths = equal_iterations(iterations, *(side.frames_per_iteration for side in sides))
    origin = _fresh_checkpoint(run, say)
    folder = _new_folder(run)
    try:
        digits = len(str(2 * seeds - 1))
        names = [f"{folder.name}-{number:0{digits}}" for number in range(2 * seeds)]
        trial = Trial(
            name=folder.name,
            score=wanted,
            run=run.id,
            checkpoint=origin.id,
            iteration=origin.iteration,
            iterations=lengths[0],
            overrides=list(overrides),
            runs=names,
            episodes=episodes,
            adopt=adopt,
            keep=keep,
        )
        trial.refer_to(run)
        forks = _forks(run, trial, origin, list(zip(sides, lengths, strict=True)))
        Members(trial).make(dict(zip(names, forks, strict=True)))
        folder.write(trial)
        start_controller(folder)
    except BaseException:
        folder.remove()
        raise
    for earlier, study in trials_of(run):
        if study.ended and not study.keep and earlier.name != folder.name:
            with suppress(MarltuiError):  # the user has just resumed one
                clear_away(earlier)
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


def _score_for(run: Run, overrides: Sequence[str], key: str | None) -> Score:
    """A run without a score is judged by the return of the one group that learns or is changed."""
    experiment, progress = run.config()["experiment"], run.progress()
    known = MetricReader(run.metrics_path).keys()
    if key and not {key, key.removeprefix("eval_")} & {*known, "team_return"}:
        raise UsageError(f"{run.id} has no metric {key}. {suggest(key, known)}")
    if key := key or experiment.get("score"):
        mode: ScoreMode = experiment["score_mode"] if key == experiment.get("score") else "max"
        return Score(key=key, mode=mode)
    keys = [key for key, _ in parse_overrides(overrides)]
    named = [name for name in progress.groups if all(f".{name}." in f"{key}." for key in keys)]
    if played := [name for name in progress.groups if f"groups.{name}.plays" in keys]:
        named = [name for name in progress.groups if name not in played]  # those who meet them
    # Only opposed sides are evaluated against random players.
    progress.opposed |= any(key.startswith("eval_return_vs_random/") for key in known)
    return Score(key=default_score(progress, named), mode="max")


def _episodes_for(old: Config, new: Config, key: str) -> int | None:
    """None if both sides play the same game, so that their own metrics can be compared."""
    if game_of(old, key) == game_of(new, key):
        return None
    if not is_of_episodes(key):
        raise UsageError(
            f"That change alters the game, so both sides are evaluated on the run's own, and an "
            f"evaluation doesn't measure {key}. Give --score a return or a number in `info`."
        )
    return episodes_for(old)


def _fresh_checkpoint(run: Run, say: Callable[[str], None]) -> SavedCheckpoint:
    status, newest = run.status(), run.checkpoints.newest()
    behind = newest is None or newest.iteration < status.iteration
    if behind and status.state in (State.RUNNING, State.PAUSED) and status.pid:
        carry_out(run, Checkpoint(lasting=False), say)
    return run.find_checkpoint(None)


def _new_folder(run: Run) -> StudyFolder:
    taken = (folder.name.rpartition(".try")[2] for folder, _ in trials_of(run))
    number = max(map(int, taken), default=0)
    while True:
        number += 1
        folder = StudyFolder(f"{run.id[:50]}.try{number}")
        if not any(folder.name in (name, sweep_in(name)) for name in folder_names()):
            with suppress(FileExistsError):
                folder.path.mkdir(parents=True)
                return folder


def _forks(
    run: Run, trial: Trial, origin: SavedCheckpoint, sides: Sequence[tuple[Config, int]]
) -> list[Member]:
    """`sides` are the config and the iterations, without the change and with it."""
    config, progress = sides[0][0], run.progress()
    batches = [side.frames_per_iteration for side, _ in sides]
    limits = [
        {"max_n_frames": "null", "max_n_iters": origin.iteration + iterations}
        if batches[0] == batches[1]
        # Exploration falls over a share of the run's length, which has to be the same in frames.
        else {"max_n_frames": origin.frames + iterations * batch, "max_n_iters": "null"}
        for (_, iterations), batch in zip(sides, batches, strict=True)
    ]
    own = dict(_QUIET)
    own |= {"score": f"'{trial.score.key}'", "score_mode": trial.score.mode}
    own |= {"threads": 1} if config.experiment.threads == "auto" else {}
    own["evaluation"] = trial.score.key.startswith("eval_")
    every = max(min(iterations for _, iterations in sides) // EVALUATIONS, 1)
    own["evaluation_interval"] = every * max(batches)
    # Each trial has other seeds, so that trying again is new evidence.
    generator = random.Random(f"{config.seed} {trial.name.rpartition('.')[2]} {trial.iteration}")
    members = []
    for seed in generator.sample(range(10**6), len(trial.runs) // 2):
        for change, limit in zip(([], trial.overrides), limits, strict=True):
            common = [f"experiment.{key}={value}" for key, value in (own | limit).items()]
            given = [*common, *change, f"seed={seed}"]
            draft = draft_fork(run, trial.checkpoint, given, same_code=True, with_latest=True)
            claim = claim_on_resume(draft.config, progress, None)
            swept = [*change, f"seed={seed}"]
            members.append(Member(draft, swept, claim.model_copy(update={"squeezes_in": True})))
    return members
