"""A `--config` file's defaults list. Where Hydra can compose the same files, it is the judge."""

import textwrap

import hydra
import pytest
from omegaconf import OmegaConf

from marltui.config.composing.compose import compose
from marltui.config.dotted import flattened
from marltui.errors import UsageError

OPTIONS = {
    "algorithm/mappo": "name: mappo\nlmbda: 0.5",
    "algorithm/ippo": "name: ippo\nclip_epsilon: 0.3",
    "model/narrow": "name: mlp\nnum_cells: [24]",
    "model/wide": "name: mlp\nnum_cells: [99]",
    "preset/quick": """
        # @package _global_
        defaults:
          - override /algorithm: ippo
          - _self_
        seed: 3
        """,
    "preset/whole": """
        # @package _global_
        defaults:
          - /algorithm: mappo
          - /model@critic_model: wide
          - _self_
        experiment: {lr: 0.25}
        """,
    "rates/low": "# @package experiment\nlr: 0.125",
    "common": "seed: 8",
}


@pytest.fixture
def write(tmp_path):
    def write(defaults, **more):
        files = OPTIONS | more | {"config": f"defaults: [{defaults}, _self_]"}
        for name, text in files.items():
            (path := tmp_path / f"{name}.yaml").parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip())
        return tmp_path / "config.yaml"

    return write


@pytest.mark.parametrize(
    ("defaults", "overrides"),
    [
        ("model: wide", ["model=narrow"]),
        ("model: wide", ["+model@critic_model=narrow"]),
        ("/algorithm: ippo", []),
        ("algorithm: mappo, preset: quick", []),
        ("algorithm: mappo", ["+preset=quick"]),
        ("algorithm: mappo, preset: quick", ["algorithm=mappo", "seed=4"]),
        ("preset: whole", []),
        ("preset: whole, override algorithm: ippo", []),
        ("rates: low, optional preset: none", []),
        ("common, model/narrow", []),
        ("preset/whole", []),
    ],
)
def test_it_gives_what_hydra_does(defaults, overrides, write):
    path = write(defaults)
    if "override algorithm" in defaults:  # Hydra wants those last
        path.write_text("defaults: [preset: whole, _self_, override algorithm: ippo]")
    with hydra.initialize_config_dir(str(path.parent), version_base="1.3"):
        theirs = flattened(OmegaConf.to_container(hydra.compose("config", overrides)))
    ours = flattened(compose(overrides, path).plain())
    assert theirs
    assert {key: ours[key] for key in theirs} == theirs
    assert (ours["algorithm.lmbda"] == 0.5) == ("algorithm.lmbda" in theirs)


def test_a_sequence_needs_no_name(write):
    stages = (
        "defaults: [layers@layers.l1: mlp, layers@layers.l2: gru, _self_]\nintermediate_sizes: [24]"
    )
    model = compose([], write("model: two", **{"model/two": stages})).model
    assert ([stage.name for stage in model.stages], model.intermediate_sizes) == (
        ["mlp", "gru"],
        [24],
    )


def test_a_wrong_option_of_the_users_own_group_gets_the_nearest(write):
    with pytest.raises(UsageError, match="Did you mean quick"):
        compose([], write("preset: quik"))


@pytest.mark.parametrize(
    "override", ["model.desired_snd=0.3", "use_action_loss=true", "model=hetcontrolmlpempirical"]
)
def test_a_key_of_dicos_own_points_to_the_model(override):
    with pytest.raises(UsageError, match="use model=dico"):
        compose([override])
