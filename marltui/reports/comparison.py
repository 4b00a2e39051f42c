"""Runs, grouped into variants and compared, with a note on whatever weakens the comparison."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from marltui import formatting
from marltui.config.sections.experiment import ScoreMode
from marltui.errors import MarltuiError, UsageError, one_line, suggest
from marltui.reports.games import into_games, whole_key
from marltui.reports.results import NORMALISED, Result, results_of
from marltui.reports.samples import Sample, read_sample
from marltui.reports.scoring import note_on, score, some, with_evaluations
from marltui.reports.statistics import CONFIDENCE
from marltui.reports.variants import Variant, into_variants, last_part, spellings
from marltui.runs.code.store import digest_of
from marltui.runs.run import Run
from marltui.runs.state.evaluations import FINAL, TRAINING
from marltui.runs.state.records import State

# With fewer, an interval is too wide to tell much.
ENOUGH_SEEDS = 5


@dataclass(frozen=True)
class Report:
    metric: str
    variants: list[Variant]
    results: list[Result]
    notes: list[str]
    mode: ScoreMode = "max"
    scored_by: str = TRAINING
    """`training`, `final`, or the names of stored evaluations."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that all of the report's runs share."""
    confidence: float = CONFIDENCE
    names: dict[str, str] = field(default_factory=dict)
    """The user's names for variants, settings, values, tasks, groups and the metric."""
    episodes: list[int] = field(default_factory=list)
    """The distinct numbers of episodes in the evaluations that gave the scores."""
    overridden: list[str] = field(default_factory=list)
    """The keys that those evaluations overrode."""
    training: list[Result] = field(default_factory=list)
    """The results on the tasks of the training, where `results` have other ones and no curves."""
    task: str | None = None
    """The tasks' name without settings, if they have only one."""
    task_keys: list[str] = field(default_factory=list)
    """The whole keys of the settings in the tasks' titles."""

    def label(self, variant: str, short: bool = True) -> str:
        own = next(each for each in self.variants if each.name == variant)
        usual = own.short_name({})
        if given := self.names.get(variant) or self.names.get(own.label):
            return given
        # Two variants may differ only in the keys that a short name leaves out.
        is_clear = [each.short_name({}) for each in self.variants].count(usual) == 1
        renamed = own.short_name(self.names)
        fallback = renamed if is_clear and (short or renamed != usual) else own.label
        return self.names.get(usual) or fallback

    def name_of(self, usual: str) -> str:
        """A task's name may end in settings, each of which can have a name of its own."""

        def renamed(word: str) -> str:
            key, equals, value = word.rpartition("=")
            return self.names.get(word) or f"{key}{equals}{self.names.get(value, value)}"

        return self.names.get(usual) or " ".join(map(renamed, usual.split(" ")))

    @property
    def measure(self) -> str:
        """The metric, and where it was measured."""
        words = {TRAINING: " in training", FINAL: " in the final evaluation"}
        where = words.get(self.scored_by, f" in the evaluation {self.name_of(self.scored_by)}")
        return self.name_of(self.metric) + where

    def with_names(self, given: Sequence[str]) -> "Report":
        """Apply labels like `OLD=NEW`. A variant goes by its letter, settings or short name."""
        known = [text for x in self.variants for text in (x.name, x.label, x.short_name({}))]
        known += [self.metric, *(text for each in self.variants for text in each.relabellable)]
        places = [text for x in (*self.results, *self.training) for text in (*x.tasks, x.group)]
        words = [word for text in places for word in text.split()]
        known += [*places, *words, *(word.rpartition("=")[2] for word in words)]
        known += [y for x in self.results if len(x.tasks) > 1 for y in (x.where, NORMALISED)]
        if self.scored_by not in (TRAINING, FINAL):
            known += self.scored_by.split(" and ")
        # A title has only the end of a key, which the user may spell in full.
        in_titles = {
            spelling: word
            for key in self.task_keys
            for word in words
            if word.startswith(f"{last_part(key)}=")
            for spelling in spellings(key, word.partition("=")[2])
        }
        known += in_titles
        names = {}
        for text in given:
            if not (fitting := [old for old in known if text.startswith(f"{old}=")]):
                if not (old := text.rpartition("=")[0]):
                    raise UsageError(f"--label {text} has to be OLD=NEW, like A=Ours.")
                way_out = suggest(old, dict.fromkeys(known))
                raise UsageError(f"There is no {old} to label. {way_out}")
            old = max(fitting, key=len)
            names[old] = names[in_titles.get(old, old)] = text.removeprefix(f"{old}=")
        return replace(self, names=names)

    @property
    def panels(self) -> dict[str, Result]:
        """Each task's result, and each group's, under a title that says only what differs."""
        return self.titled([each for each in self.results if len(each.tasks) == 1])

    @property
    def curves(self) -> dict[str, Result]:
        """The panels of the tasks that the runs trained on."""
        return self.titled([x for x in self.training if len(x.tasks) == 1]) or self.panels

    @property
    def overall(self) -> dict[str, Result]:
        """Each group's result over all of its tasks, or each task's where it has no such one."""
        pooled = {(x.group, x.part) for x in self.results if len(x.tasks) > 1}
        return self.titled(
            [x for x in self.results if len(x.tasks) > 1 or (x.group, x.part) not in pooled]
        )

    def titled(self, results: Sequence[Result], without: str = "") -> dict[str, Result]:
        """`without` is a task's name that is given elsewhere."""

        def title(result: Result) -> str:
            rivals = any(x.group != result.group and x.tasks.keys() & result.tasks for x in results)
            return self.place_of(result, without) + f", {self.name_of(result.group)}" * rivals

        return {title(result): result for result in results}

    def place_of(self, result: Result, without: str = "") -> str:
        """The result's task or tasks, by the user's names."""
        given = self.names.get(result.where)
        if len(result.tasks) == 1:
            return given or self.name_of(result.where.removeprefix(without and f"{without} "))
        part = f", {self.name_of(result.part)}" if result.part else ""
        return (given or self.names.get(NORMALISED) or result.where) + part


def compare(
    runs: Sequence[Run],
    metric: str | None = None,
    frames: int | None = None,
    mode: ScoreMode | None = None,
    *,
    evaluations: Sequence[str] = (),
    by: str | None = None,
    smoothing: float = 0.0,
) -> Report:
    """Compare runs, by default on their own score, and in the final evaluation if all have one."""
    scores = _scores_of(runs)
    agreed, named = len(scores) == 1, metric is not None
    metric = metric or (min(scores)[0] if agreed else "return")
    modes = {own for key, own in scores if key == metric}
    is_a_cost = not modes and _is_a_cost(metric, runs)
    mode = mode or ("min" if modes == {"min"} or is_a_cost else "max")
    stored = _stored_among(evaluations, frames)
    has_to_be_logged = not evaluations or TRAINING in evaluations
    samples, notes = _read(runs, metric, has_to_be_logged)
    samples, differing = _told_apart_by_code(samples)
    notes += note_on(differing, "The runs differ in their code, and are not pooled")
    if scores and not (agreed or named):
        listed = some([f"{key} ({own})" for key, own in sorted(scores)])
        notes.append(f"The runs differ in experiment.score, so this is their return: {listed}.")
    trained, samples = samples, with_evaluations(samples, stored) if stored else samples
    by = by and whole_key(by, samples)
    samples, tasks, task_keys = into_games(samples, frames, by)
    # Variants come before any run is left out, so the others keep the settings that set them apart.
    counted = [x for x in samples if x.tracks or x.scores or x.final or x.state.ended_badly]
    variants = into_variants({sample.run: sample.settings for sample in counted})

    scored = score(samples, metric, frames, evaluations)
    staying, failed = {x.run for x in scored.samples}, [x for x in samples if x.state.ended_badly]
    unscored = {sample.run for sample in failed} - staying
    variants = [
        replace(
            x, runs=[y for y in x.runs if y in staying], failed=[y for y in x.runs if y in unscored]
        )
        for x in variants
        if {*x.runs} & (staying | unscored)
    ]
    sign = 1 if mode == "max" else -1
    results = [*results_of(scored.samples, failed, variants, scored.lengths, sign, smoothing)]
    notes += [*scored.notes, *_few_seeds(results), *_unfinished(samples, staying)]
    first, *others = (sample.settings for sample in scored.samples)
    shared = {k: x for k, x in first.items() if all(k in y and y[k] == x for y in others)}
    training: list[Result] = []
    if any(sample.evaluated_with for sample in scored.samples):
        games = into_games(trained, None, by)
        task_keys = list(dict.fromkeys([*task_keys, *games.keys]))
        if tracked := [x for x in games.samples if x.tracks and x.run in staying]:
            own = score(tracked, metric, None, [TRAINING])
            training = [*results_of(own.samples, [], variants, own.lengths, sign, smoothing)]
    return Report(
        metric,
        variants,
        results,
        list(dict.fromkeys(notes)),
        mode,
        scored.basis,
        shared,
        episodes=sorted({sample.episodes for sample in scored.samples} - {0}),
        overridden=sorted({key for x in scored.samples for key in x.evaluated_with} - {"eval"}),
        training=training,
        task=min(tasks) if len(tasks) == 1 else None,
        task_keys=task_keys,
    )


def _stored_among(evaluations: Sequence[str], frames: int | None) -> list[str]:
    stored = [name for name in dict.fromkeys(evaluations) if name not in (FINAL, TRAINING)]
    if len({*evaluations}) > max(len(stored), 1):
        raise UsageError(f"--eval {FINAL} and --eval {TRAINING} go with no other --eval.")
    if frames is not None and {*evaluations} - {TRAINING}:
        raise UsageError("--frames scores by the training, so it doesn't go with that --eval.")
    return stored


def _is_a_cost(metric: str, runs: Sequence[Run]) -> bool:
    """A number in `info` that is called so, or that a run holds under a limit."""
    costs = {"cost"}
    for run in runs:
        with suppress(MarltuiError, OSError):
            costs.add(run.config().get("algorithm", {}).get("cost_key", "cost"))
    return "info/" in metric and metric.rpartition("/")[2] in costs


def _scores_of(runs: Sequence[Run]) -> set[tuple[str, ScoreMode]]:
    """The distinct scores, as key and mode, that the runs' configs name."""
    scores = set()
    for run in runs:
        with suppress(MarltuiError, OSError):  # `_read` says so
            if key := (experiment := run.config()["experiment"]).get("score"):
                scores.add((key, experiment["score_mode"]))
    return scores


def _read(
    runs: Sequence[Run], metric: str, has_to_be_logged: bool
) -> tuple[list[Sample], list[str]]:
    by_folder = {run.path.resolve(): run for run in runs}
    ids = Counter(run.id for run in by_folder.values())
    samples, notes = [], []
    for run in by_folder.values():
        name = run.id if ids[run.id] == 1 else str(run.path)
        try:
            samples.append(read_sample(run, name, metric))
        except (MarltuiError, OSError) as error:
            notes.append(f"Left out {name}. {one_line(error)}")
    is_measured = any(x.tracks or x.scored_by(x.final).scores for x in samples)
    if not samples or (has_to_be_logged and not is_measured):
        raise UsageError(" ".join([_why_none(metric, samples), *notes[:1]]))
    return samples, notes


def _told_apart_by_code(samples: Sequence[Sample]) -> tuple[list[Sample], list[str]]:
    """Add a `code` setting where runs of one task differ in a file. Also returns those files."""
    versions = defaultdict[tuple[str, str], set[str]](set)
    for sample in samples:
        for name, checksum in sample.code.items():
            versions[sample.task, name].add(checksum)
    told = []
    for sample in samples:
        own = {name: x for name, x in sample.code.items() if len(versions[sample.task, name]) > 1}
        code = {"code": digest_of(own)[:6]} if own else {}
        told.append(sample._replace(settings={**sample.settings, **code}))
    return told, sorted({name for (_, name), found in versions.items() if len(found) > 1})


def _why_none(metric: str, samples: Sequence[Sample]) -> str:
    if samples and all(sample.is_yet_to_train for sample in samples):
        return "None of these runs has finished an iteration yet."
    parts = (key.split("/") for sample in samples for key in sample.keys)
    known = dict.fromkeys("/".join([family, *rest[1:]]) for family, *rest in parts if rest)
    known |= dict.fromkeys(key for sample in samples for key in sample.keys)
    reasons = {
        "return": "That takes an episode that has ended.",
        "eval_return": "That takes an evaluation: see experiment.evaluation_interval.",
    }
    way_out = reasons.get(metric) or suggest(metric, known)
    return f"None of these runs has the metric {metric}. {way_out}"


def _few_seeds(results: Sequence[Result]) -> Iterator[str]:
    fewest: dict[str, int] = {}
    for standing in (x for result in results if len(result.tasks) == 1 for x in result.standings):
        fewest[standing.variant] = min(fewest.get(standing.variant, standing.seeds), standing.seeds)
        if standing.seeds < len(runs := list(standing.scores)):
            count = formatting.counted(standing.seeds, "seed")
            yield f"Counted as {count}, since they share their history: {some(runs)}."
    counts = {f"{name} has {count}": count for name, count in sorted(fewest.items())}
    yield from note_on((x for x in counts if counts[x] == 1), "Too few seeds for an interval")
    if few := some([x for x in counts if 1 < counts[x] < ENOUGH_SEEDS]):
        yield f"Too few seeds: {few}. With fewer than {ENOUGH_SEEDS}, intervals are very wide."


def _unfinished(samples: Sequence[Sample], scored: Collection[str]) -> Iterator[str]:
    by_run = {sample.run: sample for sample in samples}
    live = (run for run, sample in by_run.items() if run in scored and not sample.state.ended)
    yield from note_on(live, "Still live")
    for state in (State.FAILED, State.LOST):
        ended = [run for run, sample in by_run.items() if sample.state is state]
        yield from note_on((run for run in ended if run in scored), f"Counted, though {state}")
        yield from note_on((run for run in ended if run not in scored), f"Left out, as {state}")
    for sample in (x for x in by_run.values() if x.non_finite and x.run in scored):
        values = formatting.counted(sample.non_finite, "value")
        yield f"Left out of {sample.run}, as NaN or infinite: {values}."
