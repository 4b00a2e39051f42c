"""Pictures of every family of envs, and the GIFs of `marltui gif` and `experiment.render`."""

from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image

from marltui.config.checks.extras import extra_for
from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError
from marltui.learner.checkpoints.loader import CPU
from marltui.learner.checkpoints.serialization import save_state
from marltui.learner.envs.factory import make_env
from marltui.learner.jobs import playback
from marltui.learner.runtime.renderer import Renderer
from marltui.runs.state.changes import Steering
from marltui.runs.state.checkpoints import STEERING
from marltui.runs.storage.files import write_record
from tests.learner.support import assert_identical, trainer_for
from tests.support import SMALL_BATCHES, TINY, game, marltui, marltui_json, stored_run

PAINTED = """
import numpy as np
from tests.games.pettingzoo_games import Game, spaces

class Painted(Game):
    length = 3

    def __init__(self, render_mode=None):
        self._draws = render_mode == "rgb_array"

    def render(self):
        return np.full((4, 8, 3), (100 * self.time, 0, 255), np.uint8) if self._draws else None

class Seeing(Game):
    length, sees = 2, spaces.Box(0, 255, (5, 5, 3), np.uint8)

    def observe(self, agent):
        return np.full((5, 5, 3), 200 * (agent == "agent_1"), np.uint8)
"""


def steering_of(trainer):
    agents = {name: list(each.spec.agents) for name, each in trainer.algorithms.items()}
    return Steering(config=trainer.config.plain(), changes=[], agents=agents)


def checkpointed(*overrides):
    """A run with an untrained checkpoint."""
    run, config = stored_run("a"), compose([*SMALL_BATCHES, *overrides])

    def write(folder):
        with closing(trainer_for(config)) as trainer:
            save_state(trainer.state_dict(), folder)
            write_record(folder / STEERING, steering_of(trainer))

    run.checkpoints.add(write, iteration=0, frames=0, reason="manual", metrics_segment=0)
    return run


def frames_of(path):
    with Image.open(path) as gif:
        return [np.asarray(gif.convert("RGB")) for n in range(gif.n_frames) if not gif.seek(n)]


def played(tmp_path, *overrides):
    run = checkpointed(*overrides)
    result = playback.record(
        run.path, run.checkpoints.newest().path, 0, tmp_path / "out.gif", print
    )
    return result, frames_of(tmp_path / "out.gif")


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.mark.parametrize(
    "task",
    [
        "vmas/balance",
        "vmas/football",
        "pettingzoo/simple_spread",
        "pettingzoo/multiwalker",
        "magent/adversarial_pursuit",
        "lbf/foraging",
        "rware/warehouse",
        "meltingpot/coins",
    ],
)
def test_each_family_has_a_picture_without_a_display(task):
    if (extra := extra_for(task)) and not extra.installed:
        pytest.skip(f"needs {extra.install_step}")
    config = playback.rendering(compose([f"task={task}"]))
    with closing(make_env(config, 1, 0, CPU, training=False)) as env:
        env.reset(torch.ones(1, dtype=torch.bool))
        picture = env.render()
    assert (picture.dtype, picture.ndim, picture.shape[2]) == (np.uint8, 3, 3)
    assert len(np.unique(picture[::2, ::2].reshape(-1, 3), axis=0)) >= 3


def test_a_vmas_agent_is_drawn_where_it_is():
    with closing(make_env(compose(game("Scenario", "vmas")), 1, 0, CPU, training=False)) as env:
        for agent in env.simulator.agents:
            agent.set_pos(torch.tensor([0.52, 0.26]), batch_index=0)
        picture = env.render()
    rows, columns = np.nonzero((picture != picture[0, 0]).any(-1))
    assert (columns.mean(), rows.mean()) == pytest.approx((300, 150), abs=1)


def test_a_users_env_is_asked_for_pictures_and_each_step_is_a_frame(tmp_path):
    (file := tmp_path / "own.py").write_text(PAINTED)
    result, frames = played(tmp_path, "task=pettingzoo/custom", f"task.env={file}:Painted")
    assert result == {"steps": 3, "returns": {"agent": 3.0}}
    assert [frame[0, 0].tolist() for frame in frames] == [[red, 0, 255] for red in (0, 100, 200)]
    assert frames[0].shape == (100, 200, 3)


def test_an_env_without_a_picture_shows_what_its_agents_see(tmp_path):
    (file := tmp_path / "own.py").write_text(PAINTED)
    _, [frame] = played(tmp_path, "task=pettingzoo/custom", f"task.env={file}:Seeing")
    assert (frame[0, 0].tolist(), frame[0, -1].tolist()) == ([0] * 3, [200] * 3)


def test_an_env_with_nothing_to_show_says_so(tmp_path):
    with pytest.raises(MarltuiError, match="gives no picture"):
        played(tmp_path, *game("Game"))
    assert not list(tmp_path.glob("*.gif*"))


def test_the_command_saves_the_same_episode_for_the_same_seed(tmp_path):
    result, frames = played(tmp_path, *TINY)
    printed = marltui_json("gif", "a", "--out", tmp_path / "again.gif")
    assert (printed["steps"], printed["returns"]) == (4, result["returns"])
    np.testing.assert_array_equal(frames_of(printed["path"]), frames)
    assert "a folder that exists" in marltui("gif", "a", "--out", tmp_path, expect=2).stderr


def tiny_steering():
    with closing(trainer_for(compose(TINY))) as trainer:
        return steering_of(trainer)


def iterate(trainer):
    trainer.iterate(lambda: None, iter(range(1, 1000)).__next__)


def test_filming_saves_an_episode_and_leaves_the_training_as_it_was():
    run, notices, steering = stored_run("a"), [], tiny_steering()
    config, renderer, weights = (
        compose([*TINY, "experiment.render=true"]),
        Renderer(run, lambda: steering, notices.append),
        [],
    )
    for films in (False, True):
        with closing(trainer_for(config)) as trainer:
            for _ in range(2):  # the second comes while the first is still being filmed
                iterate(trainer)
                if films:
                    renderer.render(trainer)
            weights.append(trainer.algorithms["adversary"].policy.state_dict())
    renderer.close(patience=120)
    assert_identical(*weights)
    assert [path.name for path in (run.path / "episodes").iterdir()] == ["i1.gif"]
    assert (len(frames_of(run.path / "episodes" / "i1.gif")), notices) == (4, [])


@pytest.mark.parametrize("fault", ["folder", "process"])
def test_filming_that_fails_says_so_once_and_raises_nothing(fault, monkeypatch):
    run, notices = stored_run("a"), []
    if fault == "folder":
        (run.path / "episodes").write_text("in the way")
    else:
        monkeypatch.setenv("PYTHONHASHSEED", "no Python starts with this")
    renderer = Renderer(run, tiny_steering, notices.append)
    with closing(trainer_for(compose([*TINY, "experiment.render=true"]))) as trainer:
        for _ in range(2):
            renderer.render(trainer)
            renderer.close(patience=120)
    assert len(notices) == 1
    assert notices[0].startswith("experiment.render is off")
