import shutil

import pytest
import yaml

from marltui.config.checks.notices import notices
from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from tests.support import EXAMPLES

ORCHARD = EXAMPLES / "orchard.yaml"


def test_a_benchmarl_file_is_taken_as_it_is():
    config = compose([], ORCHARD)
    assert (config.seed, config.task.max_steps, config.algorithm.name) == (199, 500, "ippo")
    assert list(map(len, config.task.group_map.values())) == [5, 8]
    assert (config.critic_model.cnn_kernel_sizes, config.model.name) == ([8, 4, 11], "cnn")
    experiment = config.experiment
    assert (experiment.lr, experiment.adam_eps, experiment.max_n_frames) == (2.5e-4, 1e-6, 10**7)
    assert (experiment.share_policy_params, experiment.polyak_tau) == (False, 0.005)
    assert (experiment.loggers, notices(config)) == (["wandb", "csv"], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_it_means_the_same_however_it_was_saved(encoding, tmp_path):
    file = tmp_path / "my configs" / "orchard (2).yaml"
    file.parent.mkdir()
    file.write_text(f"# café\n{ORCHARD.read_text()}", encoding=encoding, newline="\r\n")
    assert compose([], file).model_dump() == compose([], ORCHARD).model_dump()


def test_code_is_found_beside_the_file_or_on_a_path_with_spaces(tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLES, tmp_path / "mes expériences")
    monkeypatch.chdir(tmp_path)
    from_file = compose([], folder / "qmix_own_model.yaml")
    typed = compose(["task=pettingzoo/custom", "task.env=mes expériences/beacons.py:Beacons"])
    assert from_file.task.env == typed.task.env == f"{folder}/beacons.py:Beacons"
    assert from_file.model.module == f"{folder}/beacons.py:Looker"


def test_options_in_the_users_own_folders_are_used(tmp_path):
    files = {
        "config.yaml": "defaults:\n  - experiment: mine\n  - algorithm: masac\n  - task: ???\n"
        "  - model: layers/small\nhydra:\n  searchpath:\n    - file://more\n",
        "experiment/mine.yaml": "defaults:\n  - experiment_config\n  - _self_\nlr: 0.125\n",
        "algorithm/masac.yaml": "defaults:\n  - masac_config\n  - _self_\nalpha_init: 0.5\n",
        "task/vmas/wheel.yaml": "n_agents: 9\n",
        "more/model/layers/small.yaml": "name: gru\nhidden_size: 7\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    config = compose(["task=vmas/wheel"], tmp_path / "config.yaml")
    assert (config.experiment.lr, config.experiment.gamma) == (0.125, 0.99)
    assert (config.algorithm.name, config.algorithm.alpha_init) == ("masac", 0.5)
    assert (config.model.name, config.model.hidden_size) == ("gru", 7)
    assert config.task.n_agents == 9  # though it was chosen on the command line


def test_a_typed_choice_replaces_a_stored_section_whole(tmp_path):
    stored = compose(["task=vmas/balance", "task.n_agents=7", "seed=5"]).plain()
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    config = compose(["algorithm=qmix", "task=vmas/wheel"], tmp_path / "config.yaml")
    assert (config.algorithm.name, config.task.n_agents, config.seed) == ("qmix", 4, 5)


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_runs_stored_config_gives_the_same_run(example, tmp_path):
    stored = compose(["groups.a.algorithm=iql", "groups.a.lr=1"], example).model_dump(mode="json")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    assert compose([], tmp_path / "config.yaml").model_dump(mode="json") == stored


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task:\n  share_rew: true\ndefaults:\n  - task: vmas/dispersion\n", "task.share_reward"),
        ("defaults:\n  - mine\n", "includes itself"),
        ("defaults:\n  - nothing\n", "no file for the default 'nothing'"),
        ("", "is empty"),
        ("- a list\n", "should hold keys"),
        ("experiment:\n  restore_map_location: cpu\n", "restore_map_location=cpu is for a pickle"),
    ],
)
def test_a_mistake_in_a_file_is_refused_by_name(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        compose([], tmp_path / "mine.yaml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (file := tmp_path / "mine.yaml").write_text("seed: 1  # première", encoding)
    with pytest.raises(UsageError, match="isn't in UTF-8"):
        compose([], file)
