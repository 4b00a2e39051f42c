import pytest

from marltui.learner.envs.compiled import factory


@pytest.fixture
def traced_anew(monkeypatch):
    """For a test that changes what a scenario computes, or how it is traced."""
    monkeypatch.setattr(factory, "traced", {})
