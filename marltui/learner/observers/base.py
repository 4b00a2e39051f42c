"""The hooks that the trainer calls on each observer, and what an observer can see."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol

from marltui.config.schema import Config
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.callbacks import Callbacks
from marltui.learner.data.collection import Collector
from marltui.learner.data.experience import Experience
from marltui.learner.data.rollout import Batch
from marltui.learner.opponents.players import Players
from marltui.learner.optim.gauges import as_numbers
from marltui.learner.optim.non_finite import Incidents
from marltui.learner.randomness import Randomness
from marltui.learner.tensors import fetch


class Training(Protocol):
    """The trainer, as its observers see it."""

    config: Config
    iteration: int
    """How many have finished. It goes up just before `after_iteration`."""
    frames: int
    algorithms: dict[str, Algorithm]
    players: Players
    collector: Collector
    randomness: Randomness
    """An observer draws random numbers only within `set_aside`, so that training stays the same."""
    incidents: Incidents
    callbacks: Callbacks
    notices: list[str]

    def passed(self, interval: int) -> bool: ...

    def broken_modules(self) -> list[str]: ...


class Iteration:
    """The iteration under way. Observers add to its `metrics`."""

    def __init__(self, safe_point: Callable[[], None], clock: Callable[[], float]) -> None:
        self.safe_point, self._clock, self._began = safe_point, clock, clock()
        self.metrics: dict[str, float] = {}
        self.timings = defaultdict[str, float](float)
        self._awaited: list[tuple[str, Any, Callable[[Any], Mapping[str, float] | None]]] = []

    def later(
        self,
        phase: str,
        results: Any,
        use: Callable[[Any], Mapping[str, float] | None] = as_numbers,
    ) -> None:
        """Once all groups have learned, `use` gets this nest on the host, and gives its metrics.

        Reading a tensor any sooner would make the host wait for a GPU.
        """
        self._awaited.append((phase, results, use))

    def read_results(self) -> None:
        """The wait is shared out among the groups' training times."""
        began, awaited, self._awaited = self._clock(), self._awaited, []
        fetched = fetch([results for _, results, _ in awaited])
        waited, training = self._clock() - began, [x for x in self.timings if "/train/" in x]
        total = sum(self.timings[key] for key in training)
        for key in training if total else ():
            self.timings[key] *= 1 + waited / total
        for (phase, _, use), results in zip(awaited, fetched, strict=True):
            with self.timing(phase):
                self.metrics |= use(results) or {}

    @property
    def elapsed(self) -> float:
        return self._clock() - self._began

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """The time within it counts toward the metric `time/PHASE`."""
        began = self._clock()
        try:
            yield
        finally:
            self.timings[f"time/{phase}"] += self._clock() - began


class Observer:
    """A subclass overrides the hooks that it needs. They are listed in the order of the calls."""

    follows_episodes: ClassVar[bool] = False
    """Whether its state is about the episodes under way, and is dropped along with them."""

    def __init__(self, training: Training) -> None:
        self.training = training

    def before_collecting(self, iteration: Iteration) -> None:
        pass

    def after_collecting(self, iteration: Iteration, batch: Batch) -> None:
        pass

    def before_learning(
        self, iteration: Iteration, algorithm: Algorithm, experience: Experience
    ) -> None:
        """This and `after_learning` are called for each group that isn't played for."""

    def after_learning(
        self, iteration: Iteration, algorithm: Algorithm, experience: Experience
    ) -> None:
        pass

    def after_iteration(self, iteration: Iteration) -> None:
        pass

    def after_regrouping(self, group: str) -> None:
        """Between iterations, once the group's sharing has been switched."""

    def state_dict(self) -> Any:
        """Tensors, numbers and text, in dicts, lists and tuples. Each checkpoint stores it."""

    def load_state_dict(self, state: Any) -> None:
        """Copy the tensors that you keep, since they map the checkpoint's file."""
