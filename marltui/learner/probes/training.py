"""One group's part of an iteration: it learns from its batch, under the probes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.optim.non_finite import Incidents
from marltui.learner.optim.updates import Update
from marltui.learner.probes.batch import input_metrics, step_metrics
from marltui.learner.probes.fault_trace import skipped_updates, trace
from marltui.learner.probes.networks import network_metrics
from marltui.learner.probes.updates import LearningProbe
from marltui.learner.randomness import Randomness
from marltui.learner.sharing.diversity import some_of
from marltui.learner.tensors import move

# A sixteenth of the batch, within these, keeps the probes' pass small beside even a single epoch.
LEAST_PROBED_FRAMES, MOST_PROBED_FRAMES = 4, 128


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._began = clock, clock()
        self.metrics = defaultdict[str, float](float)

    @property
    def elapsed(self) -> float:
        return self._clock() - self._began

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        began = self._clock()
        try:
            yield
        finally:
            self.metrics[f"time/{phase}"] += self._clock() - began


@dataclass(frozen=True)
class GroupTraining:
    config: Config
    incidents: Incidents
    randomness: Randomness
    safe_point: Callable[[], None]
    watch: Stopwatch
    retry_on_disk_full: Callable[[Callable[[], None]], None]

    def train(self, group: Algorithm, experience: Experience) -> dict[str, float]:
        group.gauges.clear()
        with self.watch(f"train/{group.spec.name}"):
            self.retry_on_disk_full(partial(group.observe, experience))  # replay may be on the disk
        metrics = {} if group.frozen else self._learn(group, experience)
        with self.watch("probes"):
            return metrics | step_metrics(group, experience.rows)

    def _learn(self, group: Algorithm, experience: Experience) -> dict[str, float]:
        name = group.spec.name
        with self.watch("probes"):
            probe = LearningProbe(group)
        with self.watch(f"train/{name}"), group.updater.logging():
            group.safe_point = self.safe_point
            group.learn(experience)
            skipped = skipped_updates(group)  # also waits for the device
            assert group.recent is not None, "it has just observed a batch"
            group.settle(group.recent)
        with self.watch("probes"):
            metrics = probe.read() | self._look_inside(group, group.recent)
        if skipped:
            metrics[f"skipped_updates/{name}"] = len(skipped)
            self._report(group, skipped)
        group.updater.log.clear()  # it holds on to the batch
        return metrics

    def _look_inside(self, group: Algorithm, recent: Rows) -> dict[str, float]:
        name, share = group.spec.name, self.config.frames_per_iteration // 16
        n_frames = min(max(share, LEAST_PROBED_FRAMES), MOST_PROBED_FRAMES)
        sample = move(some_of(recent, n_frames), group.device)
        inputs = input_metrics(name, self.config.for_group(name), sample)
        return inputs | network_metrics(group, sample)

    def _report(self, group: Algorithm, skipped: list[Update]) -> None:
        count, total = len(skipped), len(group.updater.log)
        with self.randomness.set_aside(0):
            error = trace(group, skipped[0])
        outcome = f"{count} of its {total} updates {'was' if count == 1 else 'were'} skipped."
        self.incidents.add(error, outcome, hopeless=count == total > 1)
