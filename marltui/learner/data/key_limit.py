"""A bound on the metric keys that users' code can add, since each is a column of the history."""

import re
from collections.abc import Callable

from marltui.learner.envs.info import MOST_INFO_KEYS

_OPEN_ENDED = re.compile(r"(?:eval_)?(?:final_|sum_)?(info/[^/]+|custom)/(.*)")


class KeyLimit:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._names: dict[str, list[str]] = {}
        self._full: set[str] = set()

    def apply(self, metrics: dict[str, float]) -> dict[str, float]:
        return {key: value for key, value in metrics.items() if self._admits(key)}

    def _admits(self, key: str) -> bool:
        if (found := _OPEN_ENDED.fullmatch(key)) is None:
            return True
        family, name = found.groups()
        names = self._names.setdefault(family, [])
        if name not in names and len(names) < MOST_INFO_KEYS:
            names.append(name)
        if name not in names and family not in self._full:
            self._full.add(family)
            self._notify(
                f"{family}/ has reached its limit of {MOST_INFO_KEYS} keys, so {name!r} and any "
                "later ones are left out."
            )
        return name in names

    def state_dict(self) -> dict[str, list[str]]:
        return {family: list(names) for family, names in self._names.items()}

    def load_state_dict(self, state: dict[str, list[str]]) -> None:
        self._names = {family: list(names) for family, names in state.items()}
