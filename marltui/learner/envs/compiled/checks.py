"""Setting a scenario's kernels beside the scenario itself, from the same states."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.compiled.kernel import Code, Kernel
from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.survey import Survey, read_state
from marltui.learner.envs.compiled.variant import (
    Compiled,
    Flat,
    Variant,
    by_env,
    first_difference,
    flat_actions,
    flat_step,
    flat_views,
    in_blocks,
)
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.models.actions import ActionSpace
from marltui.learner.randomness import Randomness
from marltui.learner.tensors import Tensors

CHECKED_ENVS = 61
"""A prime that no other size is likely to be."""
STEPS, STEPS_FOR_A_FURTHER_VARIANT, RESETS_FOR_EACH_VARIANT = 24, 6, 12
# An action is held for a few steps, so that agents get far enough to touch something.
STEPS_AN_ACTION = 6
TOLERANCE = 1e-4
# Rounding can put an env on the other side of a threshold, such as a lidar ray's last hit.
MOST_SHARE_APART = 0.01
MOST_SHARE_OF_FAILED_GUARDS = 0.25


class Comparison(NamedTuple):
    errors: dict[str, Tensor]
    """By output and by tensor of the state, each env's largest. Relative, for sizes above 1."""
    failed_guard: str | None


def random_actions(env: VmasEnvs) -> dict[str, Tensors]:
    def for_group(name: str) -> Tensors:
        no_mask = torch.ones(env.n_envs, len(env.groups[name].agents), 0, device=env.device)
        return ActionSpace(env.groups[name], env.device).random(no_mask.bool())

    return {name: for_group(name) for name in env.groups}


def check(compiled: Compiled, env: VmasEnvs) -> None:
    """A variant that no reset brings up is dropped."""
    checked: list[Variant] = []
    for _ in range(RESETS_FOR_EACH_VARIANT * len(compiled.variants)):
        variant = compiled.variant_for(survey := Survey(env.simulator))
        if variant is not None and all(variant is not each for each in checked):
            _check_variant(
                compiled, variant, env, STEPS_FOR_A_FURTHER_VARIANT if checked else STEPS
            )
            checked.append(variant)
        if len(checked) == len(compiled.variants):
            return
        env.reset_all()
        env.step(random_actions(env))
    if not checked:
        path = first_difference(compiled.variants[0].values, compiled.values_of(survey))
        raise ObstacleError(f"{path} isn't a tensor, and depends on the seed or the number of envs")
    compiled.variants = checked


def compare(
    variant: Variant, code: Code, env: VmasEnvs, call: Callable[[], Flat], inputs: Flat
) -> Comparison:
    """The env goes on as the scenario has it."""

    def table() -> Tensor:
        return read_state(Survey(env.simulator), variant.slots, env.n_envs, env.device)

    kernel, state = Kernel(code, env.n_envs, env.device), in_blocks(table())
    randomness = Randomness([env.device] if env.device.type == "cuda" else [])
    drawn = randomness.state_dict()
    torch.set_rng_state(env.random_state[0])
    *outputs, failed = kernel(state, [inputs[port.key].contiguous() for port in code.inputs])
    randomness.load_state_dict(drawn)
    kernel.commit(state)
    expected, sizes = call(), [slot.n_rows for slot in variant.slots]
    if number := int(failed.max()):
        return Comparison({}, code.guards[number - 1])
    pairs = {
        "/".join(x.key): (y, expected[x.key]) for x, y in zip(code.outputs, outputs, strict=False)
    }
    errors = {name: _error(*pair).reshape(env.n_envs, -1) for name, pair in pairs.items()}
    in_state = _error(by_env(state, env.n_envs), table()).split(sizes, 1)
    errors |= {slot.key[0]: x for slot, x in zip(variant.slots, in_state, strict=True)}
    return Comparison({name: x.amax(1) for name, x in errors.items() if x.numel()}, None)


def _check_variant(compiled: Compiled, variant: Variant, env: VmasEnvs, n_steps: int) -> None:
    found = []
    for step in range(n_steps):
        if step % STEPS_AN_ACTION == 0:
            actions = random_actions(env)
        call = partial(flat_step, env, actions)
        found.append(compare(variant, variant.step, env, call, flat_actions(actions)))
        if compiled.variant_for(survey := Survey(env.simulator)) is not variant:
            path = first_difference(variant.values, compiled.values_of(survey))
            raise ObstacleError(f"some steps change {path}, which isn't a tensor")
    _judge(found)
    if variant.observe is not None:
        env.begin_episodes([0, 1])
        _judge([compare(variant, variant.observe, env, partial(flat_views, env), {})])


def _judge(found: list[Comparison]) -> None:
    failures = Counter(each.failed_guard for each in found if each.failed_guard is not None)
    if failures.total() > MOST_SHARE_OF_FAILED_GUARDS * len(found):
        raise ObstacleError("Python branches on a tensor's values", failures.most_common()[0][0])
    compared = [each.errors for each in found if each.errors]
    for name in compared[0]:
        errors = torch.cat([each[name] for each in compared])
        # Forces are sums of large terms that nearly cancel. What they do shows in the velocities.
        if "_dict[" not in name and (errors > TOLERANCE).float().mean() > MOST_SHARE_APART:
            raise ObstacleError(f"the kernel's {name} was off by {errors.max():.2g}")


def _error(values: Tensor, expected: Tensor) -> Tensor:
    values, expected = values.double(), expected.double()
    error = ((values - expected).abs() / expected.abs().clamp_min(1)).nan_to_num(torch.inf)
    return error.masked_fill((values == expected) | (values.isnan() & expected.isnan()), 0)
