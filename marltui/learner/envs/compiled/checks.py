"""Setting a scenario's kernels beside the scenario itself, from the same states."""

from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.compiled.kernel import Code, Kernel
from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.survey import read_state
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
from marltui.learner.randomness import Randomness
from marltui.learner.tensors import Tensors

CHECKED_ENVS = 61
"""A prime that no other size is likely to be."""
STEPS, STEPS_FOR_A_FURTHER_VARIANT, RESETS_FOR_EACH_VARIANT = 24, 6, 12
# An action is held for a few steps, so that agents get far enough to touch something.
STEPS_AN_ACTION = 6
TOLERANCE = 1e-4
# A stiff joint magnifies rounding, so a multiple of what a nudge to the state does is allowed too.
NUDGES, TIMES_THE_NOISE = 2, 8
# Rounding can put an env on the other side of a threshold, such as a lidar ray's last hit.
MOST_SHARE_APART = 0.01
MOST_SHARE_OF_FAILED_GUARDS = 0.25


class Comparison(NamedTuple):
    errors: dict[str, Tensor]
    """By output and by tensor of the state, each env's largest. Relative, for sizes above 1."""
    noise: dict[str, Tensor]
    """The same between two runs of the kernel, from states that differ in their last bits."""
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
        variant = compiled.variant_for(survey := compiled.survey(env))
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
    compiled: Compiled,
    variant: Variant,
    code: Code,
    env: VmasEnvs,
    call: Callable[[], Flat],
    inputs: Flat,
) -> Comparison:
    """The env goes on as the scenario has it."""

    def table() -> Tensor:
        return read_state(compiled.survey(env), variant.slots, env.n_envs, env.device)

    kernel, before = Kernel(code, env.n_envs, env.device), table()
    given = [inputs[port.key].contiguous() for port in code.inputs]
    randomness = Randomness([env.device] if env.device.type == "cuda" else [])
    names = [*("/".join(x.key) for x in code.outputs[:-1]), *(x.key[0] for x in variant.slots)]
    sizes = [slot.n_rows for slot in variant.slots]

    def run(start: Tensor) -> tuple[list[Tensor], int]:
        state, drawn = in_blocks(start), randomness.state_dict()
        torch.set_rng_state(env.random_state[0])
        *outputs, failed = kernel(state, given)
        randomness.load_state_dict(drawn)
        kernel.commit(state)
        return [*outputs, *by_env(state, env.n_envs).split(sizes, 1)], int(failed.max())

    def errors(ours: list[Tensor], others: list[Tensor]) -> Tensor:
        one, other = (
            torch.cat([x.reshape(env.n_envs, x.numel() // env.n_envs).double() for x in each], 1)
            for each in (ours, others)
        )
        apart = _error(one, other).split([x.numel() // env.n_envs for x in ours], 1)
        return torch.stack([torch.nn.functional.pad(x, (0, 1)).amax(1) for x in apart])

    results, failed = run(before)
    nudged = [run(_nudged(before, variant))[0] for _ in range(NUDGES)]
    expected = call()
    if failed:
        return Comparison({}, {}, code.guards[failed - 1])
    truth = [*(expected[port.key] for port in code.outputs[:-1]), *table().split(sizes, 1)]
    found = errors(results, truth)
    noise = reduce(torch.maximum, (errors(results, x) for x in nudged))
    by_name = [dict(zip(names, x, strict=True)) for x in (found, noise)]
    return Comparison(by_name[0], by_name[1], None)


def _nudged(table: Tensor, variant: Variant) -> Tensor:
    """Each of an env's own floats moves by about its last bit."""
    own = [
        x.dtype == "float32" and x.axis is not None for x in variant.slots for _ in range(x.n_rows)
    ]
    signs = torch.randint(-1, 2, table.shape) * torch.tensor(own)
    return table * (1 + signs.to(table) * torch.finfo(torch.float32).eps)


def _check_variant(compiled: Compiled, variant: Variant, env: VmasEnvs, n_steps: int) -> None:
    found = []
    for step in range(n_steps):
        if step % STEPS_AN_ACTION == 0:
            actions = random_actions(env)
        call = partial(flat_step, env, actions)
        found.append(compare(compiled, variant, variant.step, env, call, flat_actions(actions)))
        if compiled.variant_for(survey := compiled.survey(env)) is not variant:
            path = first_difference(variant.values, compiled.values_of(survey))
            raise ObstacleError(f"some steps change {path}, which isn't a tensor")
    _judge(found)
    if variant.observe is not None:
        env.begin_episodes([0, 1])
        _judge([compare(compiled, variant, variant.observe, env, partial(flat_views, env), {})])


def _judge(found: list[Comparison]) -> None:
    failures = Counter(each.failed_guard for each in found if each.failed_guard is not None)
    if failures.total() > MOST_SHARE_OF_FAILED_GUARDS * len(found):
        raise ObstacleError("Python branches on a tensor's values", failures.most_common()[0][0])
    compared = [each for each in found if each.failed_guard is None]
    for name in compared[0].errors:
        errors = torch.cat([each.errors[name] for each in compared])
        allowed = TOLERANCE + TIMES_THE_NOISE * torch.cat([each.noise[name] for each in compared])
        if (errors > allowed).float().mean() > MOST_SHARE_APART:
            raise ObstacleError(f"the kernel's {name} was off by {errors.max():.2g}")


def _error(values: Tensor, expected: Tensor) -> Tensor:
    error = ((values - expected).abs() / expected.abs().clamp_min(1)).nan_to_num(torch.inf)
    return error.masked_fill((values == expected) | (values.isnan() & expected.isnan()), 0)
