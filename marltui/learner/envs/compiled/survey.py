"""All that a simulator's step could depend on: its tensors, and every other value within reach.

A kernel holds Python's values as they were traced. So it is used only while they are the same.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from vmas.simulator.environment import Environment

from marltui.learner.envs.compiled.kernel import Port
from marltui.learner.envs.compiled.obstacle import is_the_scenarios
from marltui.learner.tensors import leaves

_SPELL_NAMES = {"getattr", "setattr", "vars", "__dict__", "__getattribute__", "eval", "exec"}
_KEEP_STATE_IN_C = {"random", "functools", "collections"}
_PLAIN = frozenset([bool, int, float, str, bytes, type(None)])


class Place(NamedTuple):
    holder: Any
    key: Any

    @property
    def tensor(self) -> Tensor:
        return self.holder[self.key]  # type: ignore[no-any-return]


class Survey:
    def __init__(self, simulator: Environment, names: Container[str] | None = None) -> None:
        """`names` are the attributes that a step's code mentions. None stands for all."""
        self.tensors: dict[str, Place] = {}
        self.values: dict[str, str] = {}
        self.unread: dict[str, str] = {}
        """The values that are only under other attributes."""
        self.files: set[str] = set()
        """Of the user's code."""
        self._package = type(simulator.scenario).__module__.partition(".")[0]
        roots = {"env": simulator, "scenario": simulator.scenario, "world": simulator.world}
        for entity in simulator.world.entities:
            roots[f"{entity.name}{'_' * len(roots) * (entity.name in roots)}"] = entity
        # The objects are kept, since one that went could hand its id on.
        self._seen = {id(root): (name, root) for name, root in roots.items()}
        self._names, self._put_off = names, list[tuple[Any, str]]()
        for name, root in roots.items():
            self._enter(root, name)
        read, self.values, self._names = self.values, self.unread, None
        for value, path in self._put_off:
            self._visit(value, path)
        self.values = read

    def _visit(self, value: Any, path: str) -> None:
        if type(value) in _PLAIN:
            self.values[path] = repr(value)
        elif isinstance(value, Tensor | np.ndarray):  # out of a kernel's reach, so a constant
            array = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
            self.values[path] = hashlib.sha256(array.tobytes()).hexdigest()[:16]
        elif isinstance(value, Enum | np.generic | torch.dtype | range):
            self.values[path] = repr(value)
        elif isinstance(value, tuple):
            self._fill(value, enumerate(value), path + "[{}]", can_be_set=False)
        elif isinstance(value, set | frozenset):
            self.values[path] = self._label(value)
        elif id(value) in self._seen:
            self.values[path] = self._seen[id(value)][0]
        elif isinstance(value, type | ModuleType) and not self._is_users(value):
            self.values[path] = value.__name__
        elif not (isinstance(value, torch.device) or type(value).__module__.startswith("gym")):
            self._seen[id(value)] = path, value
            self._enter(value, path)

    def _enter(self, value: Any, path: str) -> None:
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            self._fill(value, items, path + "[{}]", can_be_set=True)
        elif isinstance(value, MethodType):
            self._visit((value.__self__, value.__func__), path)
        elif isinstance(value, FunctionType):
            self._function(value, path)
        elif isinstance(value, type):
            own = (
                (k, x)
                for k, x in vars(value).items()
                if not re.match("__.*__$|_abc_", k) or callable(x)
            )
            self._fill(value, own, value.__name__ + ".{}", can_be_set=False)
        elif isinstance(value, property | staticmethod | classmethod):
            self._visit(value.fget if isinstance(value, property) else value.__func__, path)
        elif inspect.isgenerator(value):
            frame = value.gi_frame
            self._visit(frame and (frame.f_lasti, *frame.f_locals.values()), path)
        elif hasattr(value, "__dict__") and type(value).__module__ not in _KEEP_STATE_IN_C:
            if not isinstance(value, ModuleType):  # a function says which names it needs
                self._fill(vars(value), vars(value).items(), path + ".{}", can_be_set=True)
            for kind in filter(self._is_users, type(value).__mro__):
                self._visit(kind, f"{path}.{kind.__name__}")
        else:
            self._visit(_pickled_state(value), path)

    def _fill(self, holder: Any, items: Any, pattern: str, can_be_set: bool) -> None:
        before, after = pattern.rsplit("{}", 1)
        are_attributes = can_be_set and not after
        for key, item in items:
            path = f"{before}{key if type(key) in _PLAIN else self._label(key)}{after}"
            if can_be_set and isinstance(item, Tensor):
                self.tensors[path] = Place(holder, key)
            elif are_attributes and self._names is not None and key not in self._names:
                self._put_off.append((item, path))
            else:
                self._visit(item, path)

    def _function(self, function: FunctionType, path: str) -> None:
        self.values[path] = function.__qualname__
        if not self._is_users(function):
            return
        self.files.add(function.__code__.co_filename)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        own = {name: cell.cell_contents for name, cell in cells} | vars(function)
        own |= {"defaults": (function.__defaults__, function.__kwdefaults__)}
        self._fill(function, own.items(), path + ".{}", can_be_set=False)
        names = _names_in(function.__code__)
        # `sys.modules` stands for imports within the function.
        spaces, looked_in = [function.__globals__, sys.modules], set()
        while spaces:
            space = spaces.pop()
            for name in (name for name in names if name in space):
                if not isinstance(found := space[name], ModuleType):
                    self._visit(found, f"{str(space['__name__']).rpartition('.')[2]}.{name}")
                elif self._is_users(found) and found not in looked_in:
                    looked_in.add(found)
                    spaces.append(vars(found))

    def _label(self, key: Any) -> str:
        if isinstance(key, tuple | set | frozenset):
            labels = [self._label(each) for each in key]
            return f"({', '.join(labels if isinstance(key, tuple) else sorted(labels))})"
        if id(key) in self._seen:
            return self._seen[id(key)][0]
        return getattr(key, "__name__", None) or re.sub(" at 0x[0-9a-f]+", "", repr(key))

    def _is_users(self, code: Any) -> bool:
        module = code.__name__ if isinstance(code, ModuleType) else code.__module__ or ""
        package = module.partition(".")[0]
        if package in ("vmas", ""):  # VMAS loads its own scenarios as modules with no name
            return False
        return package == self._package or not _is_installed(package)


def names_mentioned(call: Callable[[], object]) -> set[str] | None:
    """By all the code that the call runs. None if the scenario may spell a name as it goes."""
    ran: set[CodeType] = set()
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, event, _: ran.add(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(earlier)
    if any(_SPELL_NAMES & {*x.co_names} for x in ran if is_the_scenarios(x.co_filename)):
        return None
    constants = leaves([code.co_consts for code in ran])
    texts = {x for x in constants if isinstance(x, str) and x.isidentifier()}
    return texts.union(*(code.co_names for code in ran))


class Slot(Port):
    """One of a simulator's tensors, as rows of a kernel's state."""

    axis: int | None
    """Which one runs over the envs, unless they share the tensor. `shape` is without it."""

    @property
    def n_rows(self) -> int:
        return int(np.prod(self.shape))


def slots_of(survey: Survey, axes: Mapping[str, int]) -> list[Slot]:
    return [
        Slot(
            key=(path,),
            shape=[size for n, size in enumerate(place.tensor.shape) if n != axes.get(path)],
            dtype=str(place.tensor.dtype).removeprefix("torch."),
            axis=axes.get(path),
        )
        for path, place in sorted(survey.tensors.items())
    ]


def read_state(survey: Survey, slots: Sequence[Slot], n_envs: int, device: torch.device) -> Tensor:
    """`[envs, rows]`"""
    columns = []
    for slot in slots:
        tensor = survey.tensors[slot.key[0]].tensor.to(device)
        if slot.axis is None:
            columns.append(tensor.reshape(1, -1).expand(n_envs, -1))
        else:
            columns.append(tensor.movedim(slot.axis, 0).reshape(n_envs, tensor.numel() // n_envs))
    return torch.cat([columns[0].double(), *columns[1:]], 1)


def write_state(survey: Survey, slots: Sequence[Slot], table: Tensor) -> None:
    for slot, columns in zip(slots, table.split([x.n_rows for x in slots], 1), strict=True):
        place, values = survey.tensors[slot.key[0]], columns.view(len(table), *slot.shape)
        values = values[0] if slot.axis is None else values.movedim(0, slot.axis)
        like = place.tensor
        place.holder[place.key] = values.to(
            like.device, like.dtype, copy=True, memory_format=torch.contiguous_format
        )


@cache
def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in (*sys.stdlib_module_names, "marltui") or "-packages" in file


@cache
def _names_in(code: CodeType) -> list[str]:
    inner = (name for x in code.co_consts if isinstance(x, CodeType) for name in _names_in(x))
    return sorted({*code.co_names, *inner})


def _pickled_state(value: Any) -> Any:
    """What pickle would store of a counter, a deque or a random generator. None for a file."""
    try:
        parts = value.__reduce_ex__(4)
    except TypeError:
        return None
    if isinstance(parts, str):
        return parts
    return tuple(tuple(x) if isinstance(x, Iterator) else x for x in parts[1:])
