from marltui.config.composing.compose import compose
from marltui.learner.jobs import plan
from tests.support import TINY


def test_a_config_that_cannot_be_planned_is_a_fault_only_if_it_cannot_be_built(monkeypatch):
    monkeypatch.setattr(plan, "_plan", lambda _: 1 / 0)
    sound, faulty = compose(TINY), compose([*TINY, "experiment.share_policy_params={agnt:false}"])
    found = plan.sizes_for([sound.plain(), faulty.plain(), sound.plain()])
    assert [(size["memory"], size["machine"]["threads"]) for size in found["sizes"]] == [(None, 1)]
    assert "Did you mean agent?" in found["fault"]
