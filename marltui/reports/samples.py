"""What a comparison takes from one run: a curve for each group of agents, along the frames."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from marltui.config.commands import Resume, Set
from marltui.config.dotted import flattened, shown
from marltui.config.verbs import Command
from marltui.reports.variants import Settings, settings_of
from marltui.runs.history.metrics import MetricReader, Series
from marltui.runs.history.stretches import EPISODES, Floats, means_between, weights_of
from marltui.runs.run import Run
from marltui.runs.state.evaluations import EvaluationStore, Final
from marltui.runs.state.records import State

# A score is the mean over this last share of the frames.
SCORED_SHARE = 0.1
MOST_POINTS = 100
WHOLE_RUN = "all agents"
"""The name that stands for the group, where a metric belongs to none."""


class Track(NamedTuple):
    frames: Floats
    values: Floats
    weights: Floats

    def score(self, frames: float, share: float = SCORED_SHARE) -> float:
        """With no value in the stretch that counts, the last one before it stands in."""
        start, stop = np.searchsorted(self.frames, [frames * (1 - share), frames], "right")
        return float(means_between(self.values, self.weights, min(start, stop - 1), stop)[0])

    def on(self, grid: Floats, smoothing: float = 0.0) -> Floats:
        """At each point, the mean since the point before, or within `smoothing` frames of it."""
        stops = np.searchsorted(self.frames, grid, "right")
        starts = np.append(max(stops[0] - 1, 0), stops[:-1])
        if smoothing:  # equally far on both sides, or a rising curve would bend at its ends
            reach = np.minimum(smoothing / 2, np.minimum(grid - grid[0], grid[-1] - grid))
            starts = np.minimum(starts, np.searchsorted(self.frames, grid - reach))
            stops = np.searchsorted(self.frames, grid + reach, "right")
        means = means_between(self.values, self.weights, starts, stops)
        return np.where(starts < stops, means, np.interp(grid, self.frames, self.values))


class Sample(NamedTuple):
    run: str
    state: State
    task: str
    seed: object
    settings: Settings
    code: dict[str, str]
    """The checksum of each of the user's files, as launched."""
    frames: int
    tracks: dict[str, Track]
    """The metric's track for each group that has it."""
    keys: list[str]
    """All of the run's metrics."""
    non_finite: int
    """How many values the tracks leave out."""
    curriculum: list[tuple[float, dict[str, Any]]]
    """The frames at which task settings changed, with their new values."""
    groups: dict[str, str]
    """For each key that the metric could be, its group."""
    final: Final | None
    store: EvaluationStore
    is_fork: bool
    clock: Track | None
    """The run's seconds of training."""
    scores: dict[str, float] | None = None
    """Each group's score in an evaluation. Without these the run is scored by its tracks."""
    evaluated_with: Mapping[str, Any] = {}
    """The settings in which that evaluation differed from the run's own."""
    episodes: int = 0
    """How many that evaluation played."""
    part: str = ""
    """The end of `task` that is no task setting, like `algorithm=ippo` with `--by algorithm`."""

    def scored_by(self, evaluation: Final | None) -> "Sample":
        found = [(g, evaluation.value_of(k)) for k, g in self.groups.items()] if evaluation else []
        scores = {k: x for k, x in found if x is not None and math.isfinite(x)}
        return self._replace(scores=scores, episodes=evaluation.episodes if evaluation else 0)

    def track_on_task(self, group: str) -> Track | None:
        """An evaluation with other settings is a task on which the run has no history."""
        return None if self.evaluated_with else self.tracks.get(group)

    @property
    def scored_groups(self) -> list[str]:
        return list(self.scores or self.tracks)

    def score(self, group: str, frames: float) -> float:
        return self.scores[group] if self.scores else self.tracks[group].score(frames)

    def task_at(self, frames: float) -> dict[str, Any]:
        return {k: x for at, values in self.curriculum if at < frames for k, x in values.items()}

    @property
    def is_yet_to_train(self) -> bool:
        return not (self.frames or self.state.ended)


def key_of(metric: str, group: str) -> str:
    """`return` is `return/G`, and `loss/critic` is `loss/G/critic`."""
    family, slash, part = metric.partition("/")
    return f"{family}/{group}{slash}{part}"


def read_sample(run: Run, name: str, metric: str) -> Sample:
    task, status = run.manifest().task, run.status()
    groups = {key_of(metric, group): group for group in status.groups}
    named = metric.partition("/")[2].partition("/")[0]
    groups[metric] = named if named in status.groups else WHOLE_RUN  # it may be a whole key
    reader = MetricReader(run.metrics_path, {"frames", "time", EPISODES, *groups}.__contains__)
    series = reader.read()
    tracks, non_finite, counter = {}, 0, series.get("frames")
    for key, group in groups.items():
        if key in series and counter is not None and group not in tracks:
            non_finite += int((~np.isfinite(series[key]["value"])).sum())
            if track := _track(key, series):
                tracks[group] = track
    return Sample(
        run=name,
        state=status.state,
        task=task,
        seed=run.config().get("seed"),
        settings=settings_of(run),
        code=_code_of(run),
        frames=0 if counter is None else int(counter["value"][-1]),
        tracks=tracks,
        keys=reader.keys(),
        non_finite=non_finite,
        curriculum=[
            (float(np.interp(x.iteration, counter["iteration"], counter["value"], 0)), values)
            for x in status.changes
            if counter is not None and (values := _task_settings(x.command))
        ],
        groups=groups,
        final=status.final,
        store=run.evaluations,
        is_fork=status.parent is not None,
        clock=_track("time", series),
    )


def _task_settings(command: Command) -> dict[str, Any]:
    values = command.values if isinstance(command, Set) else {}
    if isinstance(command, Resume) and any("task." in text for text in command.overrides):
        from marltui.config.reading.request import read_overrides  # brings Hydra

        values = dict(read_overrides(command.overrides).values)
    return flattened({key: x for key, x in values.items() if key.startswith("task.")})


def _code_of(run: Run) -> dict[str, str]:
    if run.manifest().command:
        return next((each.code for each in run.provenance().settings), {})
    return copy.by_name if (copy := run.code.launched()) else {}


def unequal_tasks(samples: Sequence[Sample], frames: float) -> Iterator[str]:
    """A note for each setting in which curricula had taken the runs of one task apart by then."""
    reached = [{**sample.settings, **sample.task_at(frames)} for sample in samples]
    for key in dict.fromkeys(key for sample in samples for key in sample.task_at(frames)):
        if len(values := sorted({shown(each, key) for each in reached})) > 1:
            yield f"The runs are scored on different tasks: {key} had become {' or '.join(values)}."


def read_track(run: Run, key: str, after_iteration: int = 0) -> Track | None:
    """The track of one whole key, without the values that aren't finite."""
    reader = MetricReader(run.metrics_path, {"frames", EPISODES, key}.__contains__)
    series = reader.read(after_iteration + 1)
    return _track(key, series)


def _track(key: str, series: Mapping[str, Series]) -> Track | None:
    if key not in series or "frames" not in series:
        return None
    points, counter = series[key][np.isfinite(series[key]["value"])], series["frames"]
    frames = np.interp(points["iteration"], counter["iteration"], counter["value"])
    weights = weights_of(key, points, series.get(EPISODES))
    return Track(frames, points["value"], weights) if len(points) else None


def common_grid(tracks: Sequence[Track]) -> Floats:
    """The frames at which the sparsest track has values, as far as all the others reach."""
    start, stop = max(x.frames[0] for x in tracks), min(x.frames[-1] for x in tracks)
    inside = (x.frames[(start <= x.frames) & (x.frames <= stop)] for x in tracks)
    grid = min(filter(len, inside), key=len, default=np.empty(0))
    step = -(-len(grid) // MOST_POINTS) or 1
    return grid[::-step][::-1]
