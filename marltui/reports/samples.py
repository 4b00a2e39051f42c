"""What a comparison takes from one run: a curve for each group of agents, along the frames."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from marltui.config.commands import Set
from marltui.config.dotted import shown
from marltui.reports.statistics import Floats
from marltui.reports.variants import Settings, settings_of
from marltui.runs.metrics import MetricReader, Series
from marltui.runs.records import State
from marltui.runs.run import Run

# A score is the mean over this last share of the frames.
SCORED_SHARE = 0.1
MOST_POINTS = 100
WHOLE_RUN = "all agents"
"""Stands for the group, where a metric belongs to none."""


class Track(NamedTuple):
    frames: Floats
    values: Floats

    def score(self, frames: float, share: float = SCORED_SHARE) -> float:
        """With no value in the stretch that counts, the last one before it stands in."""
        start, stop = np.searchsorted(self.frames, [frames * (1 - share), frames], "right")
        return float(self.values[min(start, stop - 1) : stop].mean())

    def on(self, grid: Floats) -> Floats:
        """At each point, the mean of the values since the point before."""
        stops = np.searchsorted(self.frames, grid, "right")
        counts = np.diff(stops, prepend=max(stops[0] - 1, 0))
        sums = np.append(0, self.values.cumsum())
        means = (sums[stops] - sums[stops - counts]) / np.maximum(counts, 1)
        return np.where(counts, means, np.interp(grid, self.frames, self.values))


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
    """By group, for those that have the metric."""
    keys: list[str]
    """All of the run's metrics."""
    non_finite: int
    """How many values the tracks leave out."""
    curriculum: list[tuple[float, dict[str, Any]]]
    """The frames at which task settings changed, with their new values."""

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
    task, status = run.task_name(), run.status()
    groups = {key_of(metric, group): group for group in status.groups}
    named = metric.partition("/")[2].partition("/")[0]
    groups[metric] = named if named in status.groups else WHOLE_RUN  # it may be a whole key
    reader = MetricReader(run.metrics_path, lambda key: key == "frames" or key in groups)
    series = reader.read()
    tracks, non_finite, counter = {}, 0, series.get("frames")
    for key, group in groups.items():
        if key in series and counter is not None and group not in tracks:
            non_finite += int((~np.isfinite(series[key]["value"])).sum())
            if track := _track(series[key], counter):
                tracks[group] = track
    return Sample(
        run=name,
        state=status.state,
        task=task,
        seed=run.config().get("seed"),
        settings=settings_of(run),
        code=copy.by_name if (copy := run.code.launched()) else {},
        frames=0 if counter is None else int(counter["value"][-1]),
        tracks=tracks,
        keys=reader.keys(),
        non_finite=non_finite,
        curriculum=[
            (float(np.interp(x.iteration, counter["iteration"], counter["value"], 0)), values)
            for x in status.changes
            if counter is not None and isinstance(x.command, Set)
            if (values := {k: y for k, y in x.command.values.items() if k.startswith("task.")})
        ],
    )


def unequal_tasks(samples: Sequence[Sample], frames: float) -> Iterator[str]:
    """A note for each setting in which curricula had taken the runs of one task apart by then."""
    reached = [{**sample.settings, **sample.task_at(frames)} for sample in samples]
    for key in dict.fromkeys(key for sample in samples for key in sample.task_at(frames)):
        if len(values := sorted({shown(each, key) for each in reached})) > 1:
            yield f"The runs are scored on different tasks: {key} had become {' or '.join(values)}."


def read_track(run: Run, key: str, after_iteration: int = 0) -> Track | None:
    """Of one whole key, without the values that aren't finite."""
    series = MetricReader(run.metrics_path, {"frames", key}.__contains__).read(after_iteration + 1)
    return _track(series[key], series["frames"]) if {key, "frames"} <= series.keys() else None


def _track(points: Series, counter: Series) -> Track | None:
    points = points[np.isfinite(points["value"])]
    frames = np.interp(points["iteration"], counter["iteration"], counter["value"])
    return Track(frames, points["value"]) if len(points) else None


def common_grid(tracks: Sequence[Track]) -> Floats:
    """Where the sparsest has values, as far as all the others reach."""
    start, stop = max(x.frames[0] for x in tracks), min(x.frames[-1] for x in tracks)
    inside = (x.frames[(start <= x.frames) & (x.frames <= stop)] for x in tracks)
    grid = min(filter(len, inside), key=len, default=np.empty(0))
    step = -(-len(grid) // MOST_POINTS) or 1
    return grid[::-step][::-1]
