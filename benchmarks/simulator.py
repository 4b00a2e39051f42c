"""The compiled simulator beside VMAS: its speed, its agreement, and what its audit costs."""

import os
import time
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import product
from statistics import median
from unittest.mock import patch

import torch

from benchmarks.support.runner import Meter, home, judged, part, seconds_each, shrunk, sized
from benchmarks.support.training import iterate, make_trainer
from benchmarks.support.workloads import AUDITED, SCENARIOS
from marltui.config.composing.compose import compose
from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.compiled import comparison, factory
from marltui.learner.envs.compiled.audit import Audit
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.envs.compiled.sampling import Sample
from marltui.learner.envs.compiled.variant import random_actions
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs

N_ENVS, ROUNDS, STEPS_AN_ACTION = 60, 5, 6
EARLY_ENDS = 0.005
"""The chance that an env is reset after any step, on top of the ends that the scenario has."""
RUNS = AUDITED | {name: [f"task=vmas/{name}"] for name in ("balance", "simple_spread")}
OPENING = 10

torch.set_num_threads(1)
torch.manual_seed(0)


def make(kind, scenario, continuous=True):
    task = compose([f"task=vmas/{scenario}"]).task
    env = kind(EnvSettings(task, N_ENVS, 0, torch.device("cpu"), continuous))
    if kind is VmasEnvs:
        env.without_bookkeeping = nullcontext  # so that VMAS runs as it is shipped
    env.reset_all()
    return env


def step_seconds(plain, env):
    """The times of VMAS's `Environment.step` alone, and of our adapter's whole step, unaudited."""
    rounds = []
    with patch.object(Sample, "takes_step", return_value=False):
        for _ in range(ROUNDS + 1):
            actions = random_actions(plain)
            plain.step(actions), env.step(actions)
            listed = plain.simulator.get_random_actions()
            theirs = seconds_each(partial(plain.simulator.step, listed), 6, time.process_time)
            rounds.append((theirs, seconds_each(partial(env.step, actions), 16, time.process_time)))
    return map(median, zip(*rounds[1:], strict=True))


@part(SCENARIOS)
def speed(scenarios):
    """The time to compile each scenario, and that of a step beside VMAS's."""
    os.environ["MARLTUI_CACHE"], ratios = str(home()), []
    for scenario in scenarios:
        plain, starts = make(VmasEnvs, scenario), []
        for _ in ("an empty cache", "a full one"):
            factory.traced.clear()
            began = time.monotonic()
            env = make(factory.make_compiled, scenario)
            starts.append(f"{time.monotonic() - began:.1f} s")
        step = f"not compiled: {env.uncompiled_because}"
        if not env.uncompiled_because:
            theirs, ours = step_seconds(plain, env)
            ratios.append(theirs / ours)
            step = f"{ours * 1e3:.3f} ms beside {theirs * 1e3:.2f}, {ratios[-1]:.0f}×"
        yield {"Scenario": scenario, "First start; later": "; ".join(starts), "A step": step}
    if ratios:
        spread = f"{min(ratios):.0f}×; {median(ratios):.0f}×; {max(ratios):.0f}×"
        yield {"Compiled": len(ratios), "Least; median; most": spread}


def nudges_by_step(env):
    """Plays at random, with every step and reset audited. A difference raises."""
    with (
        patch.object(Sample, "takes_all", True),
        patch.object(comparison, "_nudged", wraps=comparison._nudged) as nudged,
    ):
        for step in range(sized(500, 10)):
            if step % STEPS_AN_ACTION == 0:
                actions = random_actions(env)
            if (over := env.step(actions)[1] | (torch.rand(N_ENVS) < EARLY_ENDS)).any():
                env.reset(over)
            tensors = (call.args[0] for call in nudged.mock_calls)
            yield sum(x.ndim == 3 and x.dtype == torch.double for x in tensors)
            nudged.reset_mock()


@part(SCENARIOS)
def agreement(scenarios):
    """Whether the audit finds a difference from VMAS, when it takes every step."""
    for scenario, actions in product(scenarios, ("continuous", "discrete")):
        env = make(factory.make_compiled, scenario, actions == "continuous")
        if env.uncompiled_because:
            continue
        try:
            nudges = list(nudges_by_step(env))
            found = f"nothing; {sum(map(bool, nudges))} steps needed nudges, {max(nudges)} at most"
        except DifferenceError as error:
            found = judged(str(error), met=False)
        yield {"Run": f"{scenario}, {actions}", "Steps": env.auditing.steps, "Found": found}


@part(RUNS)
def audit(names):
    """The audit's share of a run's time, with that of handing the state to VMAS."""
    methods = [(Audit, "step"), (Audit, "reset"), (CompiledVmasEnvs, "_update_simulator")]
    for name in names:
        trainer, auditing = make_trainer(*RUNS[name], *shrunk()), Meter()
        with ExitStack() as stack:
            for owner, method in methods:
                timed = auditing.wrap(getattr(owner, method))
                stack.enter_context(patch.object(owner, method, timed))
            totals = [(iterate(trainer)["time"], auditing.seconds) for _ in range(sized(110, 12))]
        (began, at_first), (ended, in_all) = totals[OPENING - 1], totals[-1]
        share = (in_all - at_first) / (ended - began)
        yield {
            "Run": name,
            "In the first ten iterations": f"{at_first:.1f} s",
            "Share of the time after that": judged(f"{share:.1%}", share <= 0.1),
        }
