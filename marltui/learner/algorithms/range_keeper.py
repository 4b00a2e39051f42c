"""DiCo's extra loss. Scaling the deviations can push an action out of its bounds."""

from typing import Any

import torch
from torch import Tensor

from marltui.config.experiment import ExperimentConfig
from marltui.learner.envs.grouped import View
from marltui.learner.models.actions import ActionSpace
from marltui.learner.models.dico import Dico
from marltui.learner.models.stacked import evaluating
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import masked_mean


class RangeKeeper:
    """Pulls the means back in, with an optimizer of its own over the policy's weights."""

    def __init__(
        self, policy: Dico, actions: ActionSpace, experiment: ExperimentConfig, lr: float
    ) -> None:
        self._policy = Trainable(policy, (0,), experiment.model_copy(update={"lr": lr}))
        self._low = torch.cat([box.low for box in actions.boxes.values()], -1)
        self._high = torch.cat([box.high for box in actions.boxes.values()], -1)

    def step(self, view: View) -> Tensor:
        with evaluating(self._policy.network) as policy:
            means = policy(view)[..., policy.means]
        excess = means - means.detach().clamp(self._low, self._high)
        loss = masked_mean(excess.square().sum(-1), view.alive)
        loss.backward()
        norms = self._policy.gradient_norms()
        # Within the range there is no step, or Adam's momentum would go on pushing.
        self._policy.step(norms, skipped=~((loss > 0) & norms.norm().isfinite()))
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        return self._policy.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._policy.load_state_dict(state)
