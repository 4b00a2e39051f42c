"""Task settings that change while a run trains."""

import pytest

from marltui.config.commands import set_
from marltui.errors import MarltuiError
from tests.learner.support import change, collect, iterate, make_trainer, saved_and_loaded
from tests.support import game

WAGES = {
    "vmas": [*game("Scenario", "vmas"), "task.max_steps=6"],
    "pettingzoo": [*game("Wages"), "task.kwargs.length=6"],
}


def returns_of(trainer, steps):
    return next(iter((tally := collect(trainer, steps).episodes.steps).returns.values()))[0][
        tally.over[0]
    ]


@pytest.mark.parametrize("family", WAGES)
def test_a_setting_holds_from_the_next_episode_on(family):
    trainer = make_trainer(*WAGES[family])
    collect(trainer, 4)
    assert change(trainer, set_("task.kwargs.wage=10")).outcome.endswith("next episode on")
    assert returns_of(trainer, 14)[:, 0].tolist() == [6, 60, 60]
    change(trainer, set_("task.kwargs.wage=100"))  # between two episodes
    assert returns_of(trainer, 6)[:, 0].tolist() == [600]


def test_a_run_resumes_exactly_while_old_episodes_are_under_way(tmp_path):
    given = ["task=vmas/navigation", "task.max_steps=11"]
    trainer = make_trainer(*given)
    for radius in (0.2, 0.05):
        iterate(trainer)
        change(trainer, set_(f"task.agent_radius={radius}"))
    state = saved_and_loaded(trainer, tmp_path)
    expected = iterate(trainer, 4)
    resumed = make_trainer(*given, "task.agent_radius=0.05")
    resumed.load_state_dict(state)
    assert iterate(resumed, 4) == expected


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("task.n_agents=4", "change the agents of group agents"),
        ("task.kwargs.odd=1", "no argument"),
    ],
)
def test_a_setting_that_changes_the_spaces_or_breaks_the_env_is_refused(override, words):
    trainer = make_trainer("task=vmas/navigation")
    with pytest.raises(MarltuiError, match=words):
        change(trainer, set_(override))
    assert trainer.config.task.n_agents == 3
