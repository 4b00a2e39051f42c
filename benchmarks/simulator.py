"""Each VMAS scenario's kernel beside VMAS: the time to compile, a step's time, and agreement."""

import argparse
import os
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from statistics import median

import torch
from common import describe_machine

from marltui.config.catalog import options
from marltui.config.compose import compose
from marltui.learner.envs.compiled.builder import every_pair_near
from marltui.learner.envs.compiled.checks import (
    STEPS_AN_ACTION,
    TIMES_THE_NOISE,
    TOLERANCE,
    compare,
    random_actions,
)
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.envs.compiled.variant import flat_actions, flat_step
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs

N_ENVS, ROUNDS = 60, 5


def make(kind, scenario, continuous=True, as_shipped=False):
    task = compose([f"task=vmas/{scenario}"]).task
    env = kind(EnvSettings(task, N_ENVS, 0, torch.device("cpu"), continuous))
    if as_shipped:
        env.without_bookkeeping = nullcontext
    env.reset_all()
    return env


def seconds_each(call, count):
    began = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - began) / count


def speed(scenario):
    """Ours is the adapter's whole step. VMAS's is `Environment.step` alone."""
    plain = make(VmasEnvs, scenario, as_shipped=True)
    began = time.process_time()
    compiled = make(CompiledVmasEnvs, scenario)
    words = f"{scenario}: {time.process_time() - began:.1f} s to compile"
    if obstacle := compiled.compiled.obstacle:
        print(f"{words}; not compiled: {obstacle}", flush=True)
        return None
    rounds = []
    for _ in range(ROUNDS + 1):
        actions = random_actions(plain)
        plain.step(actions), compiled.step(actions)
        listed = plain.simulator.get_random_actions()
        theirs = seconds_each(partial(plain.simulator.step, listed), 6)
        rounds.append((theirs, seconds_each(partial(compiled.step, actions), 16)))
    theirs, ours = map(median, zip(*rounds[1:], strict=True))
    resets = compiled.compiled.slow_resets or "from spares"
    times = f"{theirs * 1e3:.2f} ms beside {ours * 1e3:.3f}, {theirs / ours:.0f}×"
    print(f"{words}; {times}; resets: {resets}", flush=True)
    return theirs / ours


def agreement(scenario, continuous, n_steps, every_pair):
    """Both take each step from VMAS's state. Episodes end as they do in training."""
    compiled, env = (
        make(CompiledVmasEnvs, scenario, continuous).compiled,
        make(VmasEnvs, scenario, continuous),
    )
    if compiled.obstacle:
        return
    env.step(actions := random_actions(env))
    found, n_resets, n_contacts = [], 0, 0
    for step in range(n_steps):
        actions = actions if step % STEPS_AN_ACTION else random_actions(env)
        variant, results = compiled.variant_for(compiled.survey(env)), {}

        def call(actions=actions, results=results):
            with every_pair_near(env.simulator.world) if every_pair else nullcontext():
                results.update(flat_step(env, actions))
            return results

        if variant is None:
            call()
        else:
            found.append(compare(compiled, variant, variant.step, env, call, flat_actions(actions)))
        n_contacts += in_contact(env.simulator.world)
        if (over := results["done",] | (results["steps",] >= env.max_steps)).any():
            env.reset(over)
            n_resets += int(over.sum())
    found = [each for each in found if each.failed_guard is None]
    # VMAS's sums of forces are worked out anew in each step, so they are no state.
    names = [name for name in found[0].errors if "_dict[" not in name]
    errors, noise = (
        torch.cat([torch.stack([each[part][name] for name in names]) for each in found], 1)
        for part in (0, 1)
    )
    apart, n_outputs = errors > TOLERANCE, len(compiled.variants[0].step.outputs) - 1
    unexplained = errors > TOLERANCE + TIMES_THE_NOISE * noise
    counts = [int(x.any(0).sum()) for x in (apart, apart[:n_outputs], unexplained)]
    worst = f", mostly {names[apart.sum(1).argmax()]}" if apart.any() else ""
    print(
        f"{scenario}, {'continuous' if continuous else 'discrete'}: {errors.shape[1]} env steps, "
        f"{n_contacts} contacts, {n_resets} resets; {counts[0]} apart{worst}; {counts[1]} in an "
        f"output; {counts[2]} beyond rounding; the largest error is {errors.max():.1g}",
        flush=True,
    )


def in_contact(world):
    """How many envs have a force on some entity that is neither its own nor gravity."""
    pushes = [
        force - getattr(entity.state, "force", 0) - entity.mass * world._gravity
        for entity, force in world.forces_dict.items()
        if entity.movable
    ]
    return int((torch.stack(pushes).abs().amax((0, 2)) > 1e-3).sum()) if pushes else 0


def main():
    scenarios = [x[5:] for x in options("task") if x.startswith("vmas/") and x != "vmas/custom"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "agreement"])
    parser.add_argument("scenarios", nargs="*", default=scenarios)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "--every-pair", action="store_true", help="VMAS passes over no pair that is far apart"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(describe_machine())
    if arguments.what == "agreement":
        for scenario in arguments.scenarios:
            for continuous in (True, False):
                agreement(scenario, continuous, arguments.steps, arguments.every_pair)
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MARLTUI_CACHE"] = folder  # so that each is compiled
        ratios = [ratio for ratio in map(speed, arguments.scenarios) if ratio]
    print(
        f"{len(ratios)} compiled; the median is {median(ratios):.0f}×, the least {min(ratios):.0f}×"
    )


if __name__ == "__main__":
    main()
