"""All that a simulator's step could depend on: its tensors, and every other value within reach.

A kernel holds Python's values as they were traced, and is used only while they are the same. What
a scan can't reach is left to the audit.
"""

import hashlib
import inspect
import re
import sys
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from enum import Enum
from functools import cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vmas.simulator.environment import Environment

from marltui.learner.envs.compiled.obstacle import ObstacleError, is_the_scenarios
from marltui.learner.tensors import leaves

_SPELL_NAMES = {"getattr", "setattr", "vars", "__dict__", "__getattribute__", "eval", "exec"}
_KEEP_STATE_IN_C = {"random", "functools", "collections"}
_LIBRARIES = {"", "marltui", "numpy", "torch", "vmas", *sys.stdlib_module_names}
"""VMAS loads its own scenarios as modules with no name."""
MOST_VALUES = 50_000
_PLAIN = frozenset([bool, int, float, str, bytes, type(None)])


class StateScan:
    """`scan[path]` reads or replaces the tensor that the simulator now holds at that path."""

    def __init__(self, simulator: Environment, names: Container[str] | None = None) -> None:
        """`names` are the attributes that a step's code mentions. None stands for all."""
        self.n_envs, self.device = simulator.num_envs, simulator.device
        self._places: dict[str, tuple[Any, Any]] = {}
        """Each tensor's holder and key."""
        self.values: dict[str, str] = {}
        self._names, self._package = names, type(simulator.scenario).__module__.partition(".")[0]
        roots = {"env": simulator, "scenario": simulator.scenario, "world": simulator.world}
        for entity in simulator.world.entities:
            roots[f"{entity.name}{'_' * len(roots) * (entity.name in roots)}"] = entity
        # The objects are kept, since a new object could take the id of one that was freed.
        self._seen = {id(root): (name, root) for name, root in roots.items()}
        for name, root in roots.items():
            self._enter(root, name)

    def __getitem__(self, path: str) -> Tensor:
        holder, key = self._places[path]
        return holder[key]  # type: ignore[no-any-return]

    def __setitem__(self, path: str, tensor: Tensor) -> None:
        holder, key = self._places[path]
        holder[key] = tensor

    def tensors(self) -> dict[str, Tensor]:
        return {path: self[path] for path in self._places}

    def sharing(self) -> list[list[str]]:
        """Returns the groups of tensors that share their memory."""
        groups: dict[int, list[str]] = {}
        for path, tensor in self.tensors().items():
            groups.setdefault(tensor.untyped_storage().data_ptr(), []).append(path)
        return sorted(sorted(paths) for address, paths in groups.items() if address and paths[1:])

    def _visit(self, value: Any, path: str) -> None:
        if type(value) in _PLAIN or isinstance(value, Enum | np.generic | torch.dtype | range):
            self.values[path] = repr(value)
        elif isinstance(value, Tensor | np.ndarray):  # out of a kernel's reach, so a constant
            array = value.numpy(force=True) if isinstance(value, Tensor) else value
            self.values[path] = hashlib.sha256(array.tobytes()).hexdigest()[:16]
        elif isinstance(value, tuple):
            self._fill(value, enumerate(value), path + "[{}]", can_be_set=False)
        elif isinstance(value, set | frozenset):
            self.values[path] = self._label(value)
        elif id(value) in self._seen:
            self.values[path] = self._seen[id(value)][0]
        elif isinstance(value, type | ModuleType) and not self._is_users(value):
            self.values[path] = value.__name__
        elif not (isinstance(value, torch.device) or type(value).__module__.startswith("gym")):
            if len(self.values) > MOST_VALUES:
                raise ObstacleError(f"a step can reach over {MOST_VALUES:,} of Python's values")
            self._seen[id(value)] = path, value
            self._enter(value, path)

    def _enter(self, value: Any, path: str) -> None:
        if isinstance(value, dict | list | deque):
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
                if (not re.match("__.*__$|_abc_", k) and self._is_read(k)) or k == "__call__"
            )
            self._fill(value, own, value.__name__ + ".{}", can_be_set=False)
        elif isinstance(value, ModuleType):
            own = ((k, x) for k, x in vars(value).items() if k[:2] != "__" and self._is_read(k))
            self._fill(value, own, value.__name__.rpartition(".")[2] + ".{}", can_be_set=False)
        elif isinstance(value, property | staticmethod | classmethod):
            self._visit(value.fget if isinstance(value, property) else value.__func__, path)
        elif inspect.isgenerator(value):
            frame = value.gi_frame
            self._visit(frame and (frame.f_lasti, *frame.f_locals.values()), path)
        elif hasattr(value, "__dict__") and type(value).__module__ not in _KEEP_STATE_IN_C:
            self._fill(vars(value), vars(value).items(), path + ".{}", can_be_set=True)
            for kind in filter(self._is_users, type(value).__mro__):
                self._visit(kind, f"{path}.{kind.__name__}")
        else:  # its parts have no names that a user knows, and a kernel can't set them
            known = self.values, self._places
            self.values, self._places = {}, {}
            self._visit(_pickled_state(value), path)
            for tensor in self.tensors().values():
                self._visit(tensor, f"{path}{len(self.values)}")
            digest = hashlib.sha256(repr(self.values).encode()).hexdigest()[:16]
            self.values, self._places = known
            self.values[path] = digest

    def _fill(self, holder: Any, items: Any, pattern: str, can_be_set: bool) -> None:
        before, after = pattern.rsplit("{}", 1)
        are_attributes = can_be_set and not after
        for key, item in items:
            path = f"{before}{key if type(key) in _PLAIN else self._label(key)}{after}"
            if can_be_set and isinstance(item, Tensor):
                self._places[path] = holder, key
            elif not are_attributes or self._is_read(key):
                self._visit(item, path)

    def _function(self, function: FunctionType, path: str) -> None:
        self.values[path] = function.__qualname__
        if not self._is_users(function):
            return
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        own = {name: cell.cell_contents for name, cell in cells} | vars(function)
        own |= {"defaults": (function.__defaults__, function.__kwdefaults__)}
        self._fill(function, own.items(), path + ".{}", can_be_set=False)
        module = str(function.__module__).rpartition(".")[2]
        for name in filter(self._is_read, _names_in(function.__code__)):
            if name in function.__globals__:
                self._visit(function.__globals__[name], f"{module}.{name}")
            elif name in sys.modules and self._is_users(sys.modules[name]):  # imported within it
                self._visit(sys.modules[name], name)

    def _is_read(self, name: str) -> bool:
        return self._names is None or name in self._names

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
        if package in _LIBRARIES:
            return False
        # Without names to go by, an installed package would be scanned whole.
        return self._names is not None or package == self._package or not _is_installed(package)


def first_difference(one: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    return next((path for path in {**one, **other} if one.get(path) != other.get(path)), None)


def names_mentioned(call: Callable[[], object]) -> set[str] | None:
    """Returns the names in the code that the call runs, or None if the scenario computes names."""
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
    return texts.union(*((code.co_name, *code.co_names) for code in ran))


@cache
def _is_installed(package: str) -> bool:
    return "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")


@cache
def _names_in(code: CodeType) -> list[str]:
    inner = (name for x in code.co_consts if isinstance(x, CodeType) for name in _names_in(x))
    return sorted({*code.co_names, *inner})


def _pickled_state(value: Any) -> Any:
    """Returns what pickle would store of a counter or a random generator, and None for a file."""
    try:
        parts = value.__reduce_ex__(4)
    except Exception:  # each type refuses in its own way
        return None
    if isinstance(parts, str):
        return parts
    return tuple(tuple(x) if isinstance(x, Iterator) else x for x in parts[1:])
