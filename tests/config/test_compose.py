import pytest
import torch

from marltui.config import catalog, values
from marltui.config.compose import amend, compose
from marltui.config.experiment import ExperimentConfig
from marltui.config.notices import notices
from marltui.errors import UsageError


def test_the_default_is_mappo_on_simple_tag():
    config = compose()
    assert (config.task.name, config.algorithm.name) == ("vmas/simple_tag", "mappo")
    assert config.experiment.train_device == "auto"
    assert notices(config) == []


def test_base_experiment_has_every_key_with_benchmarls_hyperparameters():
    assert set(catalog.read_option("experiment", "base_experiment")) == set(
        ExperimentConfig.model_fields
    )
    experiment = compose(["experiment=base_experiment"]).experiment
    assert (experiment.gamma, experiment.lr, experiment.adam_eps) == (0.99, 5e-5, 1e-6)
    assert (experiment.n_envs, experiment.frames_per_iteration) == (10, 6000)
    assert experiment.on_policy_n_minibatch_iters == 45
    assert "wandb" not in experiment.loggers


def test_overrides_choose_options_and_need_no_plus():
    config = compose(
        [
            "experiment.lr=3e-4",
            "algorithm=ippo",
            "task=vmas/navigation",
            "model@critic_model=layers/mlp",
            "critic_model.num_cells=[8,4]",
            "experiment.max_n_frames=1e5",
            "experiment.share_policy_params.left=false",
            "task.group_map={left:[agent_0,agent_1],right:[agent_2]}",
            "+experiment.adam_extra_kwargs.weight_decay=0.1",
            "algorithm.lmbda=${experiment.gamma}",
        ]
    )
    assert (config.experiment.lr, config.experiment.max_n_frames) == (3e-4, 100_000)
    assert (config.model.num_cells, config.critic_model.num_cells) == ([256, 256], [8, 4])
    assert config.experiment.share_policy_params == {"left": False}
    assert config.task.group_map == {"left": ["agent_0", "agent_1"], "right": ["agent_2"]}
    assert config.experiment.adam_extra_kwargs == {"weight_decay": 0.1}
    assert config.algorithm.lmbda == config.experiment.gamma


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("experiment.gama=0.9", "Did you mean experiment.gamma?"),
        ("+experiment.gama=0.9", "Did you mean experiment.gamma?"),
        ("lr=0.1", "Did you mean experiment.lr?"),
        ("experiment.entropy_coef=0.1", "Did you mean algorithm.entropy_coef?"),
        ("experimnt.lr=0.1", "Did you mean experiment?"),
        ("algoritm=ippo", "Did you mean algorithm?"),
        ("task=vmas/navigaton", "Did you mean vmas/navigation?"),
        ("task=navigation", "Did you mean vmas/navigation?"),
        ("algorithm=MAPPO", "Did you mean mappo?"),
        ("task=vmas/dispersion task.share_rew=true", "Did you mean task.share_reward?"),
        ("task.num_adversaries=many", "task.num_adversaries=many should be a valid integer"),
        ("experiment.precision=fp23", "Did you mean fp32?"),
        ("experiment.train_device=cdua", "Did you mean cuda?"),
        ("model.activation_class=torch.nn.Relu", "Did you mean torch.nn.ReLU?"),
        ("experiment.loggers=[csv,wanbd]", "Did you mean wandb?"),
        ("experiment.gamma=5", "experiment.gamma=5 should be less than or equal to 1"),
        ("experiment.lr=true", "experiment.lr=true should be a valid number"),
        ("experiment.lr=nan", "should be a finite number"),
        ("experiment.threads=0", "should be auto, or a number from 1 up"),
        ("experiment.share_policy_params=maybe", "should be true, false, or a mapping"),
        ("model.num_cells=[8,0]", "In model.num_cells=[8, 0], 0 should be greater"),
        ("experiment.on_policy_minibatch_size=9999", "is above experiment.on_policy_collected"),
        ("experiment.max_n_frames=null", "Set experiment.max_n_iters or"),
        ("experiment.restore_file=old.pt", "is a pickle"),
        ("experiment.lr=${nowhere}", "nowhere"),
        ("experiment.lr", "Write an override as KEY=VALUE"),
        ("~experiment.lr", "can't be removed"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(overrides, message):
    with pytest.raises(UsageError) as refusal:
        compose(overrides.split())
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("iterations", "frames", "left"), [(5, 3_000_000, 5), (5, 9000, 3), ("null", 9001, 4)]
)
def test_a_run_ends_at_whichever_limit_comes_first(iterations, frames, left):
    config = compose([f"experiment.max_n_iters={iterations}", f"experiment.max_n_frames={frames}"])
    assert config.experiment.iterations_left(0, 0) == left


def test_unbuilt_settings_are_named_together():
    assert notices(compose(["experiment.render=true", "experiment.create_json=true"])) == [
        "Not supported yet, so without effect: experiment.render, experiment.create_json."
    ]


def test_a_file_sits_between_the_defaults_and_the_overrides(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "defaults:\n  - algorithm: ippo\n  - task: vmas/balance\n  - _self_\n"
        "seed: 7\nexperiment:\n  lr: 3e-3\n  gamma: 0.5\ntask:\n  n_agents: 2\n"
    )
    config = compose(["experiment.gamma=0.8"], file)
    assert (config.algorithm.name, config.task.n_agents, config.seed) == ("ippo", 2, 7)
    assert (config.experiment.lr, config.experiment.gamma) == (3e-3, 0.8)


def test_a_broken_file_is_named_with_its_line(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("seed: 7\nexperiment:\n  lr: 1\n gamma: 2\n")
    with pytest.raises(UsageError, match=r"mine\.yaml, line 4"):
        compose([], file)


def test_a_stored_config_gets_defaults_for_keys_that_it_lacks():
    config = compose(["task=vmas/balance"])
    stored = config.model_dump(mode="json")
    del stored["experiment"]["polyak_tau"], stored["task"]["n_agents"]
    assert amend(stored, []).model_dump() == config.model_dump()


@pytest.mark.parametrize("override", ["model.num_cells=[4]", "task=vmas/balance", "seed=3"])
def test_resuming_refuses_what_a_checkpoint_depends_on(override):
    with pytest.raises(UsageError, match="can't change once a run has started"):
        amend(compose().model_dump(mode="json"), [override])


def test_the_torch_classes_that_are_checked_by_name_exist():
    names = {*values.ACTIVATIONS, *values.NORMS, *values.LAYERS}
    assert names - set(dir(torch.nn)) == set()
