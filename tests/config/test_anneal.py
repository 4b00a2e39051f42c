"""Numbers that move smoothly with the frames."""

import pytest

from marltui.config.commands import Set
from marltui.config.composing.compose import amend, compose
from marltui.errors import UsageError
from tests.learner.support import change, iterate, make_trainer, saved_and_loaded

LENGTH = ["experiment.lr=1", "experiment.max_n_frames=6000"]


@pytest.mark.parametrize(
    ("curves", "expected"),
    [
        (["to:0"], [1, 0.75, 0.5, 0, 0]),
        (["to:0,shape:cosine"], [1, 0.853553, 0.5, 0, 0]),
        (["to:1e-4,shape:exponential"], [1, 0.1, 0.01, 1e-4, 1e-4]),
        (["to:3,end:1500", "to:0,start:3000"], [1, 3, 3, 0, 0]),
    ],
)
def test_shapes(curves, expected):
    entries = ",".join(f"{{key:experiment.lr,{curve}}}" for curve in curves)
    config = compose([*LENGTH, f"anneal=[{entries}]"])
    longer = amend(config.plain(), ["experiment.max_n_frames=1e6"])
    values = [longer.annealed("agent", x)["experiment.lr"] for x in (0, 1500, 3000, 6000, 9000)]
    assert values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("key:experiment.pool_size,to:1", "experiment.pool_size isn't one of a group's numbers"),
        ("key:algorithm.lmbda,to:1", "algorithm.lmbda isn't a setting that can change live"),
        ("key:experiment.lr,to:-1", "In anneal.0: experiment.lr"),
        ("key:experiment.critic_lr,to:0", "critic_lr has no real number to start from"),
        ("key:experiment.lr,to:0,shape:exponential", "needs a `to` above 0"),
        ("key:experiment.lr,to:0,start:9,end:9", "has to start before that"),
        ("key:experiment.lr,to:0,start:6000", "the run ends at frame 6000"),
    ],
)
def test_refusals(entry, cause):
    with pytest.raises(UsageError, match=cause):
        compose([*LENGTH, f"anneal=[{{{entry}}}]"])


def test_a_group_follows_its_curves_through_a_set_and_a_resume(tmp_path):
    curves = "{key:experiment.lr,to:0},{key:algorithm.entropy_coef,to:1,group:agent}"
    overrides = [f"anneal=[{curves}]", "experiment.max_n_iters=4", f"groups.agent.lr={1 / 256}"]
    overrides += ["algorithm.entropy_coef=0"]
    trainer = make_trainer(*overrides)
    rows = iterate(trainer, 2)
    assert [row["anneal/agent/experiment.lr"] for row in rows] == [4 / 1024, 3 / 1024]
    assert trainer.algorithms["agent"].policy.lr == 3 / 1024
    assert [x.settings.entropy_coef for x in trainer.algorithms.values()] == [0, 0.25]

    state = saved_and_loaded(trainer, tmp_path)
    expected = iterate(trainer)
    (resumed := make_trainer(*overrides)).load_state_dict(state)
    assert iterate(resumed) == expected
    change(resumed, Set(values={"experiment.lr": 1 / 128}))
    assert iterate(resumed)[0]["anneal/agent/experiment.lr"] == 2 / 1024
