"""What a rule is given, and what it gives back."""

import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from marltui.config.sections.declaration import declaration_in
from marltui.config.sections.sharing import Sharing
from marltui.health.history import History, Track
from marltui.runs.run import Run
from marltui.runs.state.findings import Severity

# One odd batch is no fault, and waiting for three costs little.
PERSISTENT = 3
# In standard errors. Chance alone gives this about once in a thousand.
CLEAR_GAIN = 3.0
# The best of many noisy returns lies above their level, so a thriving run is somewhat below it.
KEPT_GAIN = 0.6


class Symptom(NamedTuple):
    message: str
    fix: str
    keys: Sequence[str]
    """The metrics behind the symptom."""
    subject: str | None = None
    severity: Severity = "warning"
    sharing: Sharing | None = None


@dataclass(frozen=True)
class Case:
    """One group of a run, or for `group=None` the run as a whole."""

    run: Run
    config: Mapping[str, Any]
    history: History
    group: str | None
    agents: Sequence[str] = ()

    def track(self, key: str) -> Track | None:
        return self.history.tracks.get(key)

    def latest(self, key: str, otherwise: float = math.nan) -> float:
        """The key's value in the last iteration, or else NaN, which fails every comparison."""
        return next(iter(self.history.throughout(key, 1)), otherwise)

    def holds(self, key: str, test: Callable[[float], bool], times: int = PERSISTENT) -> bool:
        values = self.history.throughout(key, times)
        return bool(values) and all(map(test, values))

    def names(self, family: str, statistic: str) -> dict[str, str]:
        """A map from each NAME to its key, `family/GROUP/NAME/statistic`."""
        start, end = f"{family}/{self.group}/", f"/{statistic}"
        keys = (key for key in self._own_keys if key.startswith(start) and key.endswith(end))
        return {key[len(start) : -len(end)]: key for key in keys}

    @cached_property
    def _own_keys(self) -> list[str]:
        return [key for key in self.history.tracks if f"/{self.group}/" in key]

    def gain(self, agent: str | None = None) -> float:
        """The latest returns less an untrained policy's, or for one agent less its first."""
        returns = self.track(f"return/{self.group}" + (f"/{agent}" if agent else ""))
        start = self._at_first if agent else self.untrained
        return returns.mean(PERSISTENT) - start(returns) if returns else 0.0

    @property
    def baseline(self) -> Track | None:
        """A random policy's return, which only a run with `init_from` measures."""
        return self.track(f"eval_random_return/{self.group}")

    @property
    def start_is_unknown(self) -> bool:
        """With `init_from` and no evaluation, nothing shows what an untrained policy gets."""
        return bool(self.setting("init_from")) and not self.baseline

    def untrained(self, returns: Track) -> float:
        return self.baseline.first if self.baseline else self._at_first(returns)

    def _at_first(self, returns: Track) -> float:
        """The mean return until every env has finished an episode, as the first to end are odd."""
        total = count = 0.0
        episodes = track.firsts if (track := self.track("episodes")) else [1.0]
        for value, weight in zip(returns.firsts, episodes, strict=False):
            total, count = total + value * weight, count + weight
            if count >= self.n_envs:
                break
        return total / count

    @property
    def chance_gain(self) -> float:
        """The most that the luck of the first episodes, and of the latest, would explain."""
        spread, episodes = self.track(f"return_std/{self.group}"), self.track("episodes")
        if spread is None or episodes is None:
            return math.inf
        count = self.setting("experiment.evaluation_episodes") if self.baseline else episodes.first
        early = spread.first**2 / count
        late = spread.latest**2 / sum(episodes.last(PERSISTENT))
        return CLEAR_GAIN * math.sqrt(early + late)

    @property
    def has_gained(self) -> bool:
        return self.gain() > self.chance_gain

    def unless_thriving(self, severity: Severity) -> Severity:
        """The severity, or `info` while the return has clearly risen and kept most of its gain."""
        returns = self.track(f"return/{self.group}")
        if returns is None or not self.has_gained:
            return severity
        most = returns.highest - self.untrained(returns)
        return "info" if self.gain() > KEPT_GAIN * most else severity

    def setting(self, key: str) -> Any:
        """The group's own value if it has one, or else the run's. None if there is no such key."""
        value: Any = self.config
        for name in self._path(key):
            value = value.get(name) if isinstance(value, Mapping) else None
        return value

    @property
    def gamma(self) -> Any:
        """None for a run under `exec`."""
        given = self.setting("experiment.gamma")
        return self.latest(f"gamma/{self.group}", otherwise=0.99) if given == "auto" else given

    @property
    def normalises_inputs(self) -> bool:
        if (given := self.setting("experiment.normalize_observations")) != "auto":
            return bool(given)
        models = map(self.setting, ("model", "critic_model"))
        return not any("module" in x.get("layers", {}).get("l1", x) for x in models)

    @property
    def n_envs(self) -> int:
        return int(self.setting(self.envs_key) or 1)

    @property
    def is_external(self) -> bool:
        return "command" in self.config

    @property
    def envs_key(self) -> str:
        declaration = None if self.is_external else declaration_in(self.config["algorithm"])
        kind = "on" if declaration and declaration.on_policy else "off"
        return f"experiment.{kind}_policy_n_envs_per_worker"

    @property
    def frames_in_all(self) -> float:
        """The number of frames that the run is set to collect."""
        iterations = self.setting("experiment.max_n_iters") or math.inf
        if self.is_external:
            iterations = self.run.progress().total_iterations or math.inf
        each = self.latest("frames") / max(self.history.iteration, 1)
        return float(min(iterations * each, self.setting("experiment.max_n_frames") or math.inf))

    def turning_on(self, *flags: str) -> dict[str, str]:
        """The overrides that turn the flags on, in each stage of the models that has them off."""
        stages: dict[str, Mapping[str, Any]] = {}
        for section in ("model", "critic_model"):
            stages[section] = model = self.setting(section)
            stages |= {f"{section}.layers.{k}": x for k, x in model.get("layers", {}).items()}
        return {
            f"{place}.{flag}": "true"
            for place, stage in stages.items()
            for flag in flags
            if stage.get(flag) is False
        }

    def command(self, verb: str, *words: str) -> str:
        return shlex.join(["marltui", verb, self.run.id, *words])

    def set_live(self, key: str, value: float) -> str:
        return self.command("set", f"{key}={value:.2g}", "--group", str(self.group))

    def fork(self, key: str, value: object) -> str:
        return self.command("fork", f"{self._place(key)}={value}")

    def relaunch(self, settings: Mapping[str, object]) -> str:
        overrides = (f"{self._place(key)}={value}" for key, value in settings.items())
        file = str(self.run.location / "config.yaml")
        return shlex.join(["marltui", "launch", "--config", file, *overrides])

    def lower_lr(self) -> str:
        if self.is_external and isinstance(lr := self.setting("settings.lr"), float):
            return self.command("set", f"lr={lr / 10:.2g}")
        if self.is_external:
            return "lower its learning rate."
        return self.set_live("experiment.lr", self.setting("experiment.lr") / 10)

    def _place(self, key: str) -> str:
        return ".".join(self._path(key))

    def _path(self, key: str) -> list[str]:
        """Where the value that holds for this group is written."""
        own = self.config.get("groups", {}).get(self.group, {})
        names = key.removeprefix("experiment.").split(".")
        if own.get(names[0]) is None:
            return key.split(".")
        return ["groups", str(self.group), *names]


Rule = Callable[[Case], Iterator[Symptom]]
