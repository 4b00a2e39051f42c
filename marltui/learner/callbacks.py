"""The user's callbacks: their hooks, the `run` that those are given, and their state."""

import inspect
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import torch

from marltui.config.commands import VERBS, AnyCommand
from marltui.config.schema import CallbackConfig, Config
from marltui.config.sections.values import code_name
from marltui.errors import MarltuiError, UsageError, one_line, place_of, suggest
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.callback_attributes import CallbackAttributes
from marltui.learner.data.evaluation import Watch, Watched
from marltui.learner.data.info_columns import info_keys_of
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import load
from marltui.learner.user_state import packed, unpacked
from marltui.processes import located
from marltui.runs.storage.files import Record
from marltui.vault import reveal

HOOKS = (
    *("on_start", "on_batch", "on_loss"),
    *("on_evaluation_step", "on_evaluation", "on_iteration_end", "on_end"),
)
# These need someone outside the learner, or would pull the run from under the callback.
_NOT_FOR_CALLBACKS = ("pause", "resume", "kill", "rollback")


class CallbackError(MarltuiError):
    pass


class Training(Protocol):
    config: Config
    iteration: int
    frames: int
    algorithms: dict[str, Algorithm]


class Asked(Record):
    """A callback's command, which waits for the end of the iteration."""

    command: AnyCommand
    callback: str
    place: str


class LiveRun:
    """What a hook gets as `run`. Each verb of `config/commands.py` is a method too."""

    def __init__(self, owner: "Callbacks", training: Training, path: Path, caller: str) -> None:
        self._owner, self._training, self._caller, self._path = owner, training, caller, path

    @property
    def path(self) -> Path:
        return located(self._path)

    @property
    def iteration(self) -> int:
        return self._training.iteration

    @property
    def frames(self) -> int:
        return self._training.frames

    @property
    def config(self) -> dict[str, Any]:
        return self._training.config.plain()

    @property
    def algorithms(self) -> dict[str, Algorithm]:
        return dict(self._training.algorithms)

    @property
    def metrics(self) -> dict[str, float]:
        return self._owner.metrics | self._owner.custom_metrics()

    def log(self, name: str, value: Any) -> None:
        self._require_training("log")
        if not (isinstance(name, str) and name.isprintable() and all(name.split("/"))):
            raise ValueError(f"{name!r} can't be a metric's name")
        number = float(value.detach() if isinstance(value, torch.Tensor) else value)
        self._owner.logged[f"custom/{name}"].append(number)

    def __getattr__(self, verb: str) -> Callable[..., None]:
        if verb not in VERBS or verb in _NOT_FOR_CALLBACKS:
            known = {*dir(self), *VERBS} - {*_NOT_FOR_CALLBACKS}
            nearest = suggest(verb, sorted(x for x in known if not x.startswith("_")))
            raise AttributeError(f"run has no {verb!r}. {nearest}")

        def ask(*args: Any, **kwargs: Any) -> None:
            self._require_training(verb)
            command, place = (
                VERBS[verb](*args, **kwargs),
                place_of(traceback.extract_stack(limit=2)[0]),
            )
            self._owner.asked.append(Asked(command=command, callback=self._caller, place=place))

        return ask

    def _require_training(self, action: str) -> None:
        if self._owner.ended:
            raise RuntimeError(f"on_end is too late for run.{action}()")


class Callbacks:
    def __init__(self, training: Training, path: Path, device: torch.device) -> None:
        self._device = device
        self.metrics: dict[str, float] = {}
        """This iteration's metrics so far."""
        self.logged = defaultdict[str, list[float]](list)
        self.asked: list[Asked] = []
        self.ended = False
        self.notices: list[str] = []
        self._failure: CallbackError | None = None
        self._states: dict[str, Any] = {}
        self._all: dict[str, tuple[Any, LiveRun]] = {}
        self._attributes: dict[str, CallbackAttributes] = {}
        seen = Counter[str]()
        for config in training.config.callbacks:
            seen[name := code_name(config.name)] += 1
            name += f"#{seen[name]}" if seen[name] > 1 else ""
            self._all[name] = make_callback(config), LiveRun(self, training, path, name)
            self.notices += _stray_hooks(name, own := self._all[name][0])
            if not hasattr(own, "state_dict"):
                self._attributes[name] = CallbackAttributes(own, name, device)
        self._keep_states()
        self.raise_any_failure()

    @property
    def interrupt_iterations(self) -> bool:
        return bool(self._having("on_batch") or self._having("on_loss"))

    @property
    def uncapturable(self) -> list[str]:
        having = self._having("on_loss")
        return [name for name, own, _ in having if not vars(type(own)).get("capturable")]

    @property
    def info_keys(self) -> list[str]:
        return [key for own, _ in self._all.values() for key in info_keys_of(own)]

    @property
    def watcher(self) -> Watch | None:
        """For an evaluation. A failure waits, as it does between iterations."""

        def watch(_env: object, watched: Watched) -> None:
            for name, own, run in self._having("on_evaluation_step"):
                with self._deferring(f"{name}.on_evaluation_step"):
                    for group, step in watched.steps.items() if self._failure is None else ():
                        own.on_evaluation_step(run, group, step)

        return watch if self._having("on_evaluation_step") else None

    def losses_for(self, group: str) -> list[Callable[[Any], Tensors]]:
        def terms(name: str, own: Any, run: LiveRun, batch: Any) -> Tensors:
            with _blaming(f"{name}.on_loss"):
                given: Tensors | None = own.on_loss(run, group, batch)
            return {} if given is None else given

        return [wraps(x[1].on_loss)(partial(terms, *x)) for x in self._having("on_loss")]

    def call(self, hook: str, *args: Any) -> None:
        """Within an iteration, which can't go on after a failure."""
        for name, own, run in self._having(hook):
            with _blaming(f"{name}.{hook}"):
                getattr(own, hook)(run, *args)

    def call_between_iterations(self, *hooks: str) -> None:
        """A failure waits for `raise_any_failure`, so that the iteration is whole and recorded."""
        for hook in hooks:
            for name, own, run in self._having(hook):
                with self._deferring(f"{name}.{hook}"):
                    getattr(own, hook)(run)
        self._keep_states()
        for attributes in self._attributes.values():
            attributes.follow(started="on_start" in hooks)

    def unsaved(self) -> list[str]:
        return [notice for each in self._attributes.values() for notice in each.notices()]

    def raise_any_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def custom_metrics(self) -> dict[str, float]:
        return {key: fmean(values) for key, values in self.logged.items()}

    def state_dict(self) -> dict[str, Any]:
        asked = [each.model_dump(mode="json") for each in self.asked]
        attributes = {name: each.state_dict() for name, each in self._attributes.items()}
        return {"states": dict(self._states), "attributes": attributes, "asked": asked}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.asked = [Asked.model_validate(each) for each in state["asked"]]
        for name, saved in state["attributes"].items():
            if name in self._attributes:
                self._attributes[name].load_state_dict(saved)
        for name, own, _ in self._having("load_state_dict"):
            if name in state["states"]:
                with _blaming(f"{name}.load_state_dict"):
                    own.load_state_dict(unpacked(state["states"][name], self._device))
        self._keep_states()

    def _having(self, method: str) -> list[tuple[str, Any, LiveRun]]:
        return [(name, own, run) for name, (own, run) in self._all.items() if hasattr(own, method)]

    def _keep_states(self) -> None:
        """Ahead of any checkpoint, so that one that can't be saved doesn't cost the weights too."""
        for name, own, _ in self._having("state_dict"):
            with self._deferring(f"{name}.state_dict"):
                self._states[name] = packed(own.state_dict(), self._device)

    @contextmanager
    def _deferring(self, method: str) -> Iterator[None]:
        try:
            with _blaming(method):
                yield
        except CallbackError as error:
            self._failure = self._failure or error


def make_callback(config: CallbackConfig) -> Any:
    name = code_name(config.name)
    if not inspect.isclass(kind := load(config.name)):
        raise UsageError(f"The callback {name} has to be a class.")
    if hasattr(kind, "state_dict") != hasattr(kind, "load_state_dict"):
        raise UsageError(f"{name} needs both state_dict() and load_state_dict(), or neither.")
    with _blaming(f"{name}()"):
        return kind(**reveal(config.kwargs))  # a copy, or its changes would be the config's


def _stray_hooks(name: str, own: object) -> list[str]:
    strays = [x for x in dir(type(own)) if x.startswith("on_") and x not in HOOKS]
    return [f"{name}.{x} is no hook, so marltui won't call it. {suggest(x, HOOKS)}" for x in strays]


@contextmanager
def _blaming(method: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        if method.endswith("on_loss"):
            raise  # the update is tried again, in pieces
        raise CallbackError(f"The callback {method} ran out of GPU memory.") from None
    except (Exception, SystemExit) as error:
        cause = one_line(error, with_place=True)
        raise CallbackError(f"The callback {method} failed. {cause}") from error
