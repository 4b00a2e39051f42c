import pytest
import torch

from marltui.config import live
from marltui.config.checks.notices import notices
from marltui.config.composing.compose import amend, compose
from marltui.config.sections import catalog, values
from marltui.config.sections.experiment import ExperimentConfig
from marltui.errors import UsageError


def test_the_default_is_mappo_on_simple_tag():
    config = compose()
    assert (config.task.name, config.algorithm.name) == ("vmas/simple_tag", "mappo")
    assert config.experiment.train_device == "auto"
    assert [line.partition(":")[0] for line in notices(config)] == ["This algorithm's defaults"]


def test_base_experiment_has_every_key_with_benchmarls_hyperparameters():
    assert set(catalog.read_option("experiment", "base_experiment")) == set(
        ExperimentConfig.model_fields
    )
    config = compose(["experiment=base_experiment"])
    experiment = config.experiment
    assert (experiment.gamma, experiment.lr, experiment.adam_eps) == (0.99, 5e-5, 1e-6)
    assert (config.n_envs, config.frames_per_iteration) == (10, 6000)
    assert experiment.on_policy_n_minibatch_iters == 45
    assert "wandb" not in experiment.loggers


def test_benchmarls_keys_that_mean_nothing_here_change_nothing():
    idle = ["experiment.checkpoint_at_end=false", "experiment.restore_file=null"]
    idle += ["algorithm.minibatch_advantage=true", "model.num_feature_dims=3"]
    assert compose([*idle, "critic_model=gru", "critic_model.compile=false"]) == compose(
        ["critic_model=gru"]
    )


@pytest.mark.parametrize(
    ("key", "when"),
    [
        ("experiment.lr", "set resume fork"),
        ("groups.a.b.lr", "set resume fork"),
        ("algorithm.entropy_coef", "set resume fork"),
        ("groups.a.model.desired_snd", "set resume fork"),
        ("task.kwargs.size", "set fork"),
        ("groups.a.gamma", "resume fork"),
        ("groups.a.train_device", "resume fork"),
        ("launcher.max_parallel", "resume fork"),
        ("callbacks", "resume fork"),
        *((key, "fork") for key in ("seed", "task.label", "task.env", "groups.a.plays")),
        ("experiment.share_policy_params.red", "fork"),
        *((key, "") for key in ("model.num_cells", "task.group_map.red", "schedule.0.iteration")),
        *((key, "") for key in ("groups.a.normalize_rewards", "algorithm.use_tanh_normal")),
        *((key, "") for key in ("experiment.adam_extra_kwargs.eps", "groups.a.init_from")),
    ],
)
def test_a_keys_type_says_when_it_can_change(key, when):
    checks = {"set": live.is_live, "resume": live.can_resume, "fork": live.can_fork}
    assert [name for name, check in checks.items() if check(key, compose().plain())] == when.split()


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
            "experiment.gamma=0.7",
            "algorithm.lmbda=${experiment.gamma}",
        ]
    )
    assert (config.experiment.lr, config.experiment.max_n_frames) == (3e-4, 100_000)
    assert (config.model.num_cells, config.critic_model.num_cells) == ([128, 128], [8, 4])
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
        ("experiment.gamma=5", "experiment.gamma=5 should be auto, or a number from 0 to 1"),
        ("experiment.lr=true", "experiment.lr=true should be a valid number"),
        ("experiment.lr=nan", "should be a finite number"),
        ("experiment.threads=0", "should be auto, or a number from 1 up"),
        ("experiment.share_policy_params=maybe", "should be true, false, auto, or a mapping"),
        ("model.num_cells=[8,0]", "In model.num_cells=[8, 0], 0 should be greater"),
        ("experiment.on_policy_minibatch_size=9999", "is above experiment.on_policy_collected"),
        ("experiment.max_n_frames=null", "Set experiment.max_n_iters or"),
        ("experiment.restore_file=old.pt", "is for a pickle"),
        ("experiment.lr=${nowhere}", "nowhere"),
        ("experiment.lr", "Write an override as KEY=VALUE"),
        ("experiment.train_device=gpu", "Did you mean cuda?"),
        ("algorithm=isac algorithm.coupled_discrete_values=false", "There is no setting"),
        ("algorithm=isac algorithm.min_alpha=2 algorithm.max_alpha=1", "is above max_alpha"),
        ("model=gru model.compile=true", "model.compile=true should be false"),
        ("model=cnn model.cnn_strides=[1,2]", "cnn_strides and cnn_num_cells differ in length"),
        ("model=gnn model.topology=from_pos", "needs a position_key and an edge_radius"),
        ("model=sequence", "choose its layers.l1"),
        ("model=sequence model.layers.l1=cnn model.layers.l2=lstm", "intermediate_sizes needs 1"),
        ("groups.prey.algorithm.gama=1", "There is no setting groups.prey.algorithm.gama"),
        ("groups.prey.learning_rate=1", "There is no setting groups.prey.learning_rate"),
        ("task=pettingzoo/custom", "task.env needs a value"),
        ("task=pettingzoo/custom task.env=nowhere.py:make", "names a file that isn't there"),
        ("task=pettingzoo/waterworld", "PettingZoo has dropped it"),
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
    assert config.iterations_left(0, 0) == left


def test_a_json_that_would_stay_empty_is_said():
    assert notices(compose(given := ["tuned=false", "experiment.create_json=true"])) == []
    assert notices(compose([*given, "experiment.max_n_iters=39"])) == [
        "experiment.create_json has nothing to write, as the run has no evaluation."
    ]


def test_a_file_sits_between_the_defaults_and_the_overrides(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "defaults:\n  - algorithm: ippo\n  - task: vmas/balance\n  - _self_\n"
        "seed: 7\nexperiment:\n  lr: '3e-3'\n  gamma: 0.5\ntask:\n  n_agents: 2\n"
    )
    config = compose(["experiment.gamma=0.8"], file)
    assert (config.algorithm.name, config.task.n_agents, config.seed) == ("ippo", 2, 7)
    assert (config.experiment.lr, config.experiment.gamma) == (3e-3, 0.8)


def test_a_broken_file_is_named_with_its_line(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("seed: 7\nexperiment:\n  lr: 1\n gamma: 2\n")
    with pytest.raises(UsageError, match=r"mine\.yaml, line 4"):
        compose([], file)


@pytest.mark.parametrize("override", ["model.num_cells=[4]", "task=vmas/balance", "seed=3"])
def test_resuming_refuses_what_a_checkpoint_depends_on(override):
    with pytest.raises(UsageError, match="can't change once a run has started"):
        amend(compose().model_dump(mode="json"), [override])


def test_the_torch_classes_that_are_checked_by_name_exist():
    names = {*values.ACTIVATIONS, *values.NORMS, *values.LAYERS}
    assert names - set(dir(torch.nn)) == set()


def test_a_sequence_takes_benchmarls_spelling_and_the_short_one():
    sizes = ["model=sequence", "model.intermediate_sizes=[8]", "model.layers.l2.hidden_size=4"]
    long = compose(
        [*sizes, "model/layers@model.layers.l1=cnn", "+model/layers@model.layers.l2=lstm"]
    )
    short = compose([*sizes, "model.layers.l1=cnn", "model.layers.l2=lstm"])
    assert long.model == short.model
    first, second = long.model.stages
    assert (first.cnn_num_cells, second.name, second.hidden_size) == ([32, 32, 32], "lstm", 4)


def test_a_group_replaces_or_adjusts_the_runs_algorithm_model_and_learning_rate():
    config = compose(
        [
            "algorithm.lmbda=0.5",
            "groups.a.algorithm=masac",
            "groups.a.model=layers/gru",
            "groups.a.lr=0.25",
            "groups.b.algorithm.clip_epsilon=0.4",
        ]
    )
    a, b, c = map(amend(config.model_dump(mode="json"), []).for_group, "abc")
    assert (a.algorithm.name, a.model.name, a.critic_model.name) == ("masac", "gru", "mlp")
    assert (a.experiment.lr, b.experiment.lr) == (0.25, config.experiment.lr)
    assert (b.algorithm.name, b.algorithm.lmbda, b.algorithm.clip_epsilon) == ("mappo", 0.5, 0.4)
    assert c.algorithm == config.algorithm


@pytest.mark.parametrize("task", catalog.options("task"))
def test_every_tasks_file_is_valid(task):
    env = ["task.env=a:b"] if task.endswith("custom") else []
    assert compose([f"task={task}", *env]).task.name == task


def test_an_envs_own_argument_is_found_under_kwargs():
    with pytest.raises(UsageError, match=r"Did you mean task\.kwargs\.size\?"):
        compose(["task=pettingzoo/custom", "task.env=a.b:c", "task.kwargs.size=4", "task.size=5"])
