import pytest

from marltui.config.composing import sweep
from marltui.config.composing.sweep import expand
from marltui.errors import UsageError


def test_a_sweep_is_the_product_of_its_overrides_on_top_of_a_file(tmp_path):
    (file := tmp_path / "base.yaml").write_text("experiment: {gamma: 0.5}")
    variants = expand(["model.num_cells=[8],[8,8]", "experiment.lr=0.1", "seed=range(1,4,2)"], file)
    assert [(x.config.model.num_cells, x.config.seed) for x in variants] == [
        ([8], 1),
        ([8], 3),
        ([8, 8], 1),
        ([8, 8], 3),
    ]
    assert variants[-1].swept == ["model.num_cells=[8,8]", "seed=3"]
    assert {(x.config.experiment.lr, x.config.experiment.gamma) for x in variants} == {(0.1, 0.5)}


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("algorithm=choice(qmix,vdn)", ["qmix", "vdn"]),
        ("algorithm=glob(*ppo)", ["happo", "ippo", "mappo"]),
        ("task=glob(vmas/b*,exclude=*ball*)", ["vmas/balance", "vmas/buzz_wire"]),
        ("model@critic_model=glob([*gru,*lstm])", ["layers/gru", "layers/lstm"]),
        ("experiment.gamma=range(0.5,1,0.25)", ["0.5", "0.75"]),
        ("experiment.project_name='a,b',c", ["'a,b'", "c"]),
    ],
)
def test_each_of_hydras_ways_to_sweep(override, values):
    assert [x.swept[0].partition("=")[2] for x in expand([override])] == values


@pytest.mark.parametrize(
    "overrides",
    [
        ["seed=range(1001)"],
        ["seed=shuffle(range(1000000000000000000000))"],
        ["experiment.lr=range(0,inf,0.5)"],
        [f"task.k{n}=range(1000)" for n in range(20)],
    ],
)
def test_too_large_a_sweep_is_refused_before_any_config_is_composed(overrides, monkeypatch):
    monkeypatch.delattr(sweep, "compose")
    with pytest.raises(UsageError, match="1,000 runs at most"):
        expand(overrides)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("experiment.gamma=0.9,5", "because of the run with experiment.gamma=5"),
        ("seed=range(3,3)", "stands for no value"),
        ("seed=range(0,3,0)", "stands for no value"),
        ("experiment.lr=range(0,nan)", "stands for no value"),
        ("task=glob(nothing*)", "stands for no value"),
        ("seed=glob(*)", "options of a group"),
        ("experiment.lr=interval(0,1)", "no list of values"),
        ("launcher.max_parallel=1,2", "one launcher"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_sweep_is_explained(override, message):
    with pytest.raises(UsageError, match=message):
        expand([override])
