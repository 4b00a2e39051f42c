"""`experiment.share_trunk`: one network, whose last layer has an output for the value too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.errors import UsageError
from marltui.learner.algorithms.policy import Policy
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.other_groups import Others
from marltui.learner.models.stages import sees_group

NEEDS_A_CRITIC = (
    "experiment.share_trunk needs an on-policy algorithm with a critic, and a policy that isn't "
    "dico. An off-policy critic takes actions, or has copies and targets."
)


def require_sharable(config: Config, spec: GroupSpec, others: Others, takes_turns: bool) -> None:
    if takes_turns:
        raise UsageError(
            "With experiment.share_trunk, training the critic would move the policies after their "
            f"turns, which {config.algorithm.label} doesn't allow."
        )
    is_alone = len(spec.agents) == 1 and not spec.state
    takes_the_same = not others.specs and (is_alone or sees_group(config.model.stages[0]))
    if config.algorithm.declaration.centralised and not takes_the_same:
        raise UsageError(
            "experiment.share_trunk needs a critic that takes what its policy does, and that of "
            f"group {spec.name} is centralised. Use algorithm=ippo, or a model that sees the group "
            "if there is only one."
        )


class PolicyWithValue(Policy):
    n_values = 1
    _last: tuple[View, bool, Tensor] | None = None

    def __call__(self, view: View, rnn_state: Tensor | None = None) -> Tensor:
        outputs, values = self.network.with_values(view, rnn_state)
        is_fit = rnn_state is not None or not self.network.rnn_state_size
        self._last = (view, torch.is_grad_enabled(), values) if is_fit else None
        return outputs

    def values(self, view: View, rnn_state: Tensor | None) -> Tensor:
        """A loss asks for the policy and then for the value, and one pass does for both."""
        last, self._last = self._last, None
        is_same = rnn_state is not None or not self.network.rnn_state_size
        if is_same and last and last[0] is view and last[1] == torch.is_grad_enabled():
            return last[2]
        return self.network.with_values(view, rnn_state)[1]


class ValueOutput:
    """Stands for a critic. It is its own `network` and `target`, and has no optimizer."""

    def __init__(self, policy: PolicyWithValue) -> None:
        self._policy = policy
        self.network = self.target = self

    def __call__(self, view: View, rnn_state: Tensor | None = None) -> Tensor:
        return self._policy.values(view, rnn_state)

    def scale_outputs(self, factor: float | Tensor, shift: Tensor | None = None) -> None:
        self._policy.network.scale_outputs(factor, shift, of_values=True)

    @contextmanager
    def without_gradients(self) -> Iterator[Any]:
        with self._policy.without_gradients():
            yield lambda view: self._policy.network.with_values(view, None)[1]
