import shlex
import subprocess

import pytest

from marltui.config.composing.compose import compose
from marltui.runs.home import all_runs, find_run
from marltui.tui.draft import Draft, complete_agent, complete_option, complete_override
from tests.support import TINY, stored_run
from tests.tui.support import after, dashboard, press, see


def texts(completions):
    return [each.text for each in completions]


def test_completions_put_the_likeliest_first():
    options = ["vmas/ball_passage", "vmas/passage", "vmas/balance"]
    assert texts(complete_option("pass", options)) == ["vmas/passage", "vmas/ball_passage"]
    config = {"model.dlr": 1, "experiment.lr": 0.1, "experiment.render": False}
    assert texts(complete_override("seed=1 lr", config))[0] == "seed=1 experiment.lr="
    assert texts(complete_override("experiment.render=t", config)) == ["experiment.render=true"]
    assert texts(complete_agent("a=x_0 b=x_2,", ["x_0", "x_1", "x_2"])) == ["a=x_0 b=x_2,x_1"]


@pytest.mark.parametrize("width", [200, 40, 17])
def test_the_command_line_gives_a_shell_the_same_config(width):
    draft = Draft(
        task="vmas/navigation",
        critic="gru",
        groups="red=agent_0,agent_1 blue=agent_2",
        overrides="'model.num_cells=[8, 8]'",
    )
    lines = draft.command_lines(width)
    assert max(map(len, lines)) <= width
    script = "marltui() { printf '%s\\n' \"$@\"; }\n" + "\n".join(lines)
    verb, *overrides = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    config = compose(overrides)
    assert (verb, config) == ("launch", compose(draft.as_overrides()))
    assert config.task.group_map == {"red": ["agent_0", "agent_1"], "blue": ["agent_2"]}
    assert (config.critic_model.name, config.model.num_cells) == ("gru", [8, 8])


async def test_mistakes_show_as_they_are_typed_and_launch_nothing(no_children):
    stored_run("taken")
    async with dashboard() as app:
        await after(app, "n", "up", *"taken")
        await see(app, "The name taken is taken")
        await press(app, "ctrl+u", "up", *"experiment.gama=0.5")
        await see(app, "Did you mean experiment.gamma?")
        await press(app, "ctrl+w", *"experiment.gamma=5 '")
        await see(app, "No closing quotation")
        await press(app, "backspace", "enter")
        await see(app, "experiment.gamma")
        assert "New run" in await after(app)
    assert [run.id for run in all_runs()] == ["taken"]


async def test_the_form_plans_the_memory_and_launches_the_run():
    async with dashboard(size=(100, 40)) as app:
        await after(app, "n", *"navi", "tab", "down", *"ipp", "tab", "down", "down", "down")
        await press(app, *"solo=agent_0 pair=agent_1,agent_2", "down")
        app.session.paste(
            shlex.join([*TINY, "experiment.max_n_iters=1", "experiment.final_episodes=0"])
        )
        await press(app, "down", *"formed")
        await see(app, "pair 2 agents")
        await see(app, "optimizer")
        await press(app, "enter")
        await see(app, "formed  ✓ finished  ippo · vmas/navigation")
    assert list(find_run("formed").status().groups) == ["solo", "pair"]
