"""Tracing `World.collides`, which is true if two bodies are near each other in any env at all.

Python branches on it in most steps, so a guard would leave most steps to VMAS. Instead the trace
takes the branch, and what is done there has an effect only if the condition holds.

This is the one file that uses private members of VMAS's `World`.
"""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor
from vmas.simulator.core import Entity, World

from marltui.learner.envs.compiled.obstacle import ObstacleError, present_place
from marltui.learner.envs.compiled.tracer import Tracer

_JUMPS = ast.Return, ast.Break, ast.Continue, ast.Raise, ast.Yield, ast.YieldFrom


class _Block(NamedTuple):
    """An `if` with no `else`, which Python leaves only at its end."""

    lines: range
    used_outside: set[str]
    """The names that the rest of the block's function reads."""


@contextmanager
def following_collides(world: World, tracer: Tracer, state: Callable[[], object]) -> Iterator[None]:
    """`state` gives the scenario's values, and which tensors it holds."""
    follower = _Follower(world, tracer, state)
    own: dict[str, Callable[..., Any]] = {
        "collides": follower.collides,
        "update_env_forces": partial(follower.add_forces, world.update_env_forces),
        "_apply_vectorized_enviornment_force": partial(
            follower.apply_contacts, world._apply_vectorized_enviornment_force
        ),
        "_vectorized_joint_constraints": partial(
            follower.apply_joints, world._vectorized_joint_constraints
        ),
    }
    original, earlier = world.__class__, sys.gettrace()
    members = {name: staticmethod(x) for name, x in own.items()} | {"__module__": __name__}
    world.__class__ = type(original.__name__, (original,), members)
    try:
        yield
    finally:
        world.__class__ = original
        sys.settrace(earlier)


class _Follower:
    def __init__(self, world: World, tracer: Tracer, state: Callable[[], object]) -> None:
        self._collides, self._tracer, self._state = world.collides, tracer, state
        self._near: dict[frozenset[Entity], Tensor] | None = None
        """While VMAS works out contact forces, each pair's flag."""

    def collides(self, a: Entity, b: Entity) -> bool:
        caller = sys._getframe(1)
        block = None if self._near is not None else _block_at(caller)
        if self._near is None and block is None:
            return bool(self._collides(a, b))
        with self._tracer.assuming() as flags:
            result = bool(self._collides(a, b))
        if len(flags) > result:
            raise ObstacleError("a collision filter branches on a tensor's values")
        if flags and self._near is not None:
            self._near[frozenset([a, b])] = flags[0]
        elif flags and block is not None:
            self._enter(caller, block, flags[0])
        return result

    def apply_contacts(self, apply: Callable[[], None]) -> None:
        self._near = {}
        apply()
        self._near = None

    def apply_joints(self, apply: Callable[[Any], None], joints: Any) -> None:
        near, self._near = self._near, {}  # a joint pulls however far apart its ends are
        apply(joints)
        self._near = near

    def add_forces(self, add: Callable[..., None], *given: Any) -> None:
        pair = frozenset(x for x in given if isinstance(x, Entity))
        if (flag := (self._near or {}).get(pair)) is not None:
            given = tuple(x.where(flag, -0.0) if isinstance(x, Tensor) else x for x in given)
        add(*given)

    def _enter(self, frame: FrameType, block: _Block, flag: Tensor) -> None:
        """Writes in place are the tracer's to undo. The block may have no other lasting effect."""

        def lasting() -> object:
            own = frame.f_locals
            return self._state(), {name: id(own.get(name)) for name in block.used_outside}

        before, place, outer = lasting(), present_place(), frame.f_trace
        keep_alive = dict(frame.f_locals)  # or a new object could take an old one's id

        def watch(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "exception" or (event == "line" and frame.f_lineno in block.lines):
                return watch
            self._tracer.conditions.pop()
            if lasting() != before:
                raise ObstacleError("it assigns a value only if two bodies are near", place)
            keep_alive.clear()
            frame.f_trace = outer
            return outer and outer(frame, event, argument)

        self._tracer.conditions.append(flag)
        sys.settrace(lambda *_: None)  # or no frame's own function is called
        frame.f_trace = watch


def _block_at(frame: FrameType) -> _Block | None:
    """The block that the frame's present call decides on, if there is one."""
    at = inspect.getframeinfo(frame, context=0).positions
    return at and _blocks_in(frame.f_code.co_filename).get((at.end_lineno, at.end_col_offset))


@cache
def _blocks_in(file: str) -> dict[tuple[int | None, int | None], _Block]:
    """Returns the blocks, each by the end of a call that skips it by returning False."""
    blocks, tree = {}, ast.parse("".join(linecache.getlines(file)))
    for function in (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)):
        for node in (x for x in ast.walk(function) if isinstance(x, ast.If) and not x.orelse):
            inside, test = set(ast.walk(node)), node.test
            if any(isinstance(x, _JUMPS) or _is_for_its_effect(x) for x in inside):
                continue
            outside = (x for x in ast.walk(function) if x not in inside)
            names = {x.id for x in outside if isinstance(x, ast.Name)}
            block = _Block(range(node.lineno, (node.end_lineno or 0) + 1), names)
            is_and = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
            for part in test.values if isinstance(test, ast.BoolOp) and is_and else [test]:
                if isinstance(part, ast.Call):
                    blocks[part.end_lineno, part.end_col_offset] = block
    return blocks


def _is_for_its_effect(node: ast.AST) -> bool:
    """True for a call such as `append`, whose effect the tracer wouldn't hear of."""
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        return False
    return not getattr(node.value.func, "attr", "").endswith("_")
