"""Losses, gradients and activations, for the charts and the doctor. `probes/` measures them."""

from functools import partial
from itertools import compress

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.observers.base import Iteration, Observer
from marltui.learner.optim.gauges import Measured
from marltui.learner.optim.updates import Update
from marltui.learner.probes.batch import input_metrics, step_metrics
from marltui.learner.probes.fault_trace import trace
from marltui.learner.probes.networks import network_metrics, untrained_metrics
from marltui.learner.probes.updates import LearningProbe
from marltui.learner.sharing.diversity import some_of

# A sixteenth of the batch, within these, keeps the probes' pass small beside even a single epoch.
LEAST_PROBED_FRAMES, MOST_PROBED_FRAMES = 4, 128


class ProbeObserver(Observer):
    _probe: LearningProbe | None = None

    def before_learning(
        self, iteration: Iteration, algorithm: Algorithm, experience: Experience
    ) -> None:
        with iteration.timing("probes"):
            algorithm.gauges.clear()
            self._probe = None if algorithm.frozen else LearningProbe(algorithm)

    def after_learning(
        self, iteration: Iteration, algorithm: Algorithm, experience: Experience
    ) -> None:
        probe, self._probe, log = self._probe, None, algorithm.updater.log
        with iteration.timing("probes"), torch.no_grad():
            if probe is not None:
                iteration.later("probes", probe.measure(), probe.metrics)
                iteration.later("probes", self._look_inside(algorithm))
                iteration.metrics |= untrained_metrics(algorithm)
            iteration.later("probes", step_metrics(algorithm, experience.rows))
            flags = (
                torch.stack([update.report.skipped for update in log]) if log else torch.zeros(0)
            )
        iteration.later("probes", flags, partial(self._count_skipped, algorithm))

    def _look_inside(self, algorithm: Algorithm) -> dict[str, Tensor | Measured]:
        assert algorithm.recent is not None, "it has just observed a batch"
        config = self.training.config
        share = config.frames_per_iteration // 16
        n_frames = min(max(share, LEAST_PROBED_FRAMES), MOST_PROBED_FRAMES)

        def look(sample: Rows, _name: str) -> dict[str, Tensor | Measured]:
            name = algorithm.spec.name
            inputs = input_metrics(name, config.for_group(name), sample)
            return {**inputs, **network_metrics(algorithm, sample)}

        return algorithm.run_pass(look, some_of(algorithm.recent, n_frames), "probes")

    def _count_skipped(self, algorithm: Algorithm, flags: Tensor) -> dict[str, float]:
        if skipped := [*compress(algorithm.updater.log, flags.tolist())]:
            self._report(algorithm, skipped)
        algorithm.updater.log.clear()  # it holds on to the batch
        return {f"skipped_updates/{algorithm.spec.name}": len(skipped)} if skipped else {}

    def _report(self, algorithm: Algorithm, skipped: list[Update]) -> None:
        count, total = len(skipped), len(algorithm.updater.log)
        with self.training.randomness.set_aside(0):
            error = trace(algorithm, skipped[0])
        outcome = f"{count} of its {total} updates {'was' if count == 1 else 'were'} skipped."
        self.training.incidents.add(error, outcome, hopeless=count == total > 1)
