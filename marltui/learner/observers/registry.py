"""A trainer's observers."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from marltui.learner.observers.agreement import AgreementObserver
from marltui.learner.observers.base import Observer, Training
from marltui.learner.observers.diversity import DiversityObserver
from marltui.learner.observers.episodes import EpisodeObserver
from marltui.learner.observers.evaluation import EvaluationObserver, OpponentsObserver
from marltui.learner.observers.horizon import HorizonObserver
from marltui.learner.observers.info_keys import InfoKeysObserver
from marltui.learner.observers.probes import ProbeObserver
from marltui.learner.observers.self_play import SelfPlayObserver


class Observers:
    def __init__(self, training: Training) -> None:
        """Observers are called in this order. A checkpoint has each state under the name here."""
        self.self_play = SelfPlayObserver(training)
        self.episodes = EpisodeObserver(training)
        self.info_keys = InfoKeysObserver(training)
        self.horizon = HorizonObserver(training)
        self.agreement = AgreementObserver(training)
        self.probes = ProbeObserver(training)
        self.diversity = DiversityObserver(training)
        self.evaluation = EvaluationObserver(training)
        self.opponents = OpponentsObserver(training)

        self._by_name: dict[str, Observer] = dict(vars(self))
        self._at_first = copy.deepcopy(self.state_dict())

    def __iter__(self) -> Iterator[Observer]:
        return iter(self._by_name.values())

    def state_dict(self) -> dict[str, Any]:
        return {name: observer.state_dict() for name, observer in self._by_name.items()}

    def load_state_dict(self, state: Mapping[str, Any], same_episodes: bool) -> None:
        """An observer that has no state there starts afresh."""
        for name, observer in self._by_name.items():
            goes_on = name in state and (same_episodes or not observer.follows_episodes)
            observer.load_state_dict((state if goes_on else self._at_first)[name])
