"""Scenarios drawn from people's habits play as in VMAS, or say that they aren't compiled."""

import itertools
import os
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from marltui.learner.envs.auditing import DifferenceError
from marltui.learner.envs.compiled import factory
from marltui.learner.envs.compiled.variant import random_actions
from marltui.learner.envs.vmas import VmasEnvs
from tests.games import drawn_scenario
from tests.learner.envs.compiled.support import make, own, reset_alike

HABITS = sorted(drawn_scenario.HABITS)
OWNERS = map(str, itertools.count())


def play_both(habits, ends_early, n_envs, audited, save_every):
    """Returns the compiled env, or the audit's error."""
    kwargs = f"task.kwargs={{habits:[{','.join(habits)}],ends_early:{ends_early}}}"
    overrides = [*own("Scenario", drawn_scenario.__file__), kwargs, "task.max_steps=9"]
    envs = []
    with patch.dict(os.environ, TIP="0"), patch.object(factory, "traced", {}):
        for kind in (factory.make_compiled, VmasEnvs):
            os.environ["OWNER"] = next(OWNERS)
            envs.append(make(kind, overrides, n_envs=n_envs, audited=audited))
        compiled, plain = envs
        for step in range(1, 60):
            if step == 40 and audited:
                os.environ["TIP"] = "1"
            actions = random_actions(plain)
            try:
                given = compiled.step(actions)
            except DifferenceError as error:
                return error
            torch.testing.assert_close(given, plain.step(actions), rtol=1e-4, atol=1e-4)
            if given[1].any():
                views = reset_alike(compiled, plain, given[1])
                torch.testing.assert_close(*views, rtol=1e-4, atol=1e-4)
            if step % save_every == 0:
                compiled.load_state_dict(compiled.state_dict())
    assert compiled.uncompiled_because is None or "compiled" in compiled.notices
    return compiled


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    habits=st.lists(st.sampled_from(HABITS), min_size=1, max_size=3, unique=True),
    ends_early=st.booleans(),
    n_envs=st.sampled_from([1, 2, 5, 17]),
    audited=st.booleans(),
    save_every=st.sampled_from([1, 7, 100]),
)
def test_any_scenario_gives_what_vmas_gives_or_falls_back(habits, **how):
    outcome = play_both(habits, **how)
    assert not isinstance(outcome, DifferenceError) or "Environment" in habits


NOT_COMPILED = ["AliasThatIsPushed", "ByBatchDim", "Bytes", "GlobalTally", "PythonCounter"]


@pytest.mark.parametrize("habit", HABITS)
def test_each_habit_is_right_with_no_audit_and_is_compiled_if_it_can_be(habit):
    env = play_both([habit], ends_early=True, n_envs=5, audited=False, save_every=23)
    assert (env.uncompiled_because is not None) == (habit in NOT_COMPILED), env.uncompiled_because
