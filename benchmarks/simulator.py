"""Each VMAS scenario's kernel beside VMAS: the time to compile, a step's time, and agreement."""

import argparse
import os
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from statistics import median
from unittest.mock import patch

import torch
from common import describe_machine

from marltui.config.catalog import options
from marltui.config.compose import compose
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.compiled import comparison, factory
from marltui.learner.envs.compiled.sampling import Sample
from marltui.learner.envs.compiled.variant import random_actions
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs

ROUNDS, STEPS_AN_ACTION = 5, 6
EARLY_ENDS = 0.005
"""The chance that an env is reset after any step, on top of the ends that the scenario has."""


def make(kind, scenario, n_envs, continuous=True, as_shipped=False):
    task = compose([f"task=vmas/{scenario}"]).task
    env = kind(EnvSettings(task, n_envs, 0, torch.device("cpu"), continuous))
    if as_shipped:
        env.without_bookkeeping = nullcontext
    env.reset_all()
    return env


def seconds_each(call, count):
    began = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - began) / count


def speed(scenario, n_envs):
    """Ours is the adapter's whole step, with no audit. VMAS's is `Environment.step` alone."""
    plain, starts = make(VmasEnvs, scenario, n_envs, as_shipped=True), []
    for _ in ("an empty cache", "a full one"):
        factory.traced.clear()
        began = time.monotonic()
        env = make(factory.make_compiled, scenario, n_envs)
        starts.append(time.monotonic() - began)
    words = f"{scenario}: {starts[0]:.1f} s to compile, then {starts[1]:.1f} s"
    if env.uncompiled_because:
        print(f"{words}; not compiled: {env.uncompiled_because}", flush=True)
        return None
    rounds = []
    with patch.object(Sample, "takes_step", return_value=False):
        for _ in range(ROUNDS + 1):
            actions = random_actions(plain)
            plain.step(actions), env.step(actions)
            listed = plain.simulator.get_random_actions()
            theirs = seconds_each(partial(plain.simulator.step, listed), 6)
            rounds.append((theirs, seconds_each(partial(env.step, actions), 16)))
    theirs, ours = map(median, zip(*rounds[1:], strict=True))
    audited = seconds_each(partial(env.step, actions), 8)
    times = f"{theirs * 1e3:.2f} ms beside {ours * 1e3:.3f}, {theirs / ours:.0f}×"
    times += f"; {audited * 1e3:.1f} ms when audited, as one step in {env.sample.gap / 2:.0f} is"
    print(f"{words}; {times}; resets: {env.compiled.slow_resets or 'from a pool'}", flush=True)
    return theirs / ours


def agreement(scenario, n_envs, continuous, n_steps):
    """The audit takes every step and reset. Returns whether it found nothing."""
    if (env := make(factory.make_compiled, scenario, n_envs, continuous)).uncompiled_because:
        return True
    nudges, n_resets, words = [], 0, "no difference"
    with (
        patch.object(Sample, "takes_all", True),
        patch.object(comparison, "_nudged", wraps=comparison._nudged) as nudged,
    ):
        try:
            for step in range(n_steps):
                if step % STEPS_AN_ACTION == 0:
                    actions = random_actions(env)
                if (over := env.step(actions)[1] | (torch.rand(n_envs) < EARLY_ENDS)).any():
                    env.reset(over)
                    n_resets += int(over.sum())
                nudges.append(
                    sum(
                        x.args[0].ndim == 3 and x.args[0].dtype == torch.double
                        for x in nudged.mock_calls
                    )
                )
                nudged.reset_mock()
        except DifferenceError as error:
            words = str(error)
    print(
        f"{scenario}, {'continuous' if continuous else 'discrete'}: {env.auditing.steps} steps, "
        f"{n_resets} resets; {sum(map(bool, nudges))} steps needed nudges, {max(nudges)} at most; "
        f"{words}",
        flush=True,
    )
    return words == "no difference"


def main():
    scenarios = [x[5:] for x in options("task") if x.startswith("vmas/") and x != "vmas/custom"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "agreement"])
    parser.add_argument("scenarios", nargs="*", default=scenarios)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--envs", type=int, default=60)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(describe_machine())
    if arguments.what == "agreement":
        agreed = [
            agreement(scenario, arguments.envs, continuous, arguments.steps)
            for scenario in arguments.scenarios
            for continuous in (True, False)
        ]
        raise SystemExit(None if all(agreed) else "The audit found a difference.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MARLTUI_CACHE"] = folder  # so that each is compiled
        ratios = [x for name in arguments.scenarios if (x := speed(name, arguments.envs))]
    print(
        f"{len(ratios)} compiled; the median is {median(ratios):.0f}×, the least {min(ratios):.0f}×"
    )


if __name__ == "__main__":
    main()
