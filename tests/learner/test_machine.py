import pytest

from marltui.config.compose import compose
from marltui.learner.machine import place

MANY = "experiment.on_policy_n_envs_per_worker=600"


@pytest.mark.parametrize(
    ("overrides", "sampling"),
    [
        ([], "cpu"),
        ([MANY], "cuda:1"),
        (["experiment.collect_with_grad=true"], "cuda:1"),
        (["experiment.sampling_device=cuda"], "cuda:0"),
        ([MANY, "task=pettingzoo/simple_tag"], "cpu"),
    ],
)
def test_only_vmas_steps_on_the_gpu_and_only_where_that_pays(overrides, sampling):
    config = compose(["experiment.train_device=cuda:1", *overrides])
    assert place(config) == ("cuda:1", sampling, "cpu")
