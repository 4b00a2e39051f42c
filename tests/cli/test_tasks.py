import json

import pytest

from marltui.cli.tasks import tasks
from marltui.client.launch import launch
from marltui.config.checks import extras
from marltui.config.composing.compose import compose
from marltui.errors import UsageError


@pytest.fixture
def without(monkeypatch):
    def remove(module):
        find = extras.find_spec
        monkeypatch.setattr(
            extras, "find_spec", lambda name: None if name == module else find(name)
        )

    return remove


def test_tasks_names_the_extra_for_what_is_not_installed(without, capsys):
    without("magent2")
    tasks(as_json=True)
    listed = {task["name"]: task for task in json.loads(capsys.readouterr().out)}
    assert listed["vmas/balance"]["installed"]
    assert listed["pettingzoo/simple_tag"]["installed"]
    missing = listed["magent/adversarial_pursuit"]
    assert (missing["installed"], missing["install"]) == (False, "pip install '.[magent]'")


@pytest.mark.parametrize(
    ("module", "override", "step"),
    [
        ("dmlab2d", "task=meltingpot/coins", "marltui setup meltingpot"),
        ("torch_geometric", "groups.agent.critic_model=gnn", r"\[gnn\]"),
    ],
)
def test_a_launch_that_lacks_an_extra_is_refused_with_the_step(
    without, module, override, step, home
):
    without(module)
    with pytest.raises(UsageError, match=step):
        launch(compose([override]))
    assert not home.exists()
