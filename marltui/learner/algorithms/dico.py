"""DiCo's part in training. The network is in `models/dico.py`."""

from collections.abc import Sequence
from typing import Any, cast

import torch

from marltui.config.schema import Config
from marltui.config.sections.models import DicoConfig
from marltui.config.sections.sharing import Sharing, block_of_each
from marltui.errors import UsageError
from marltui.learner.algorithms.policy import Policy
from marltui.learner.data.experience import Rows
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.dico import Dico
from marltui.learner.models.network import Options
from marltui.learner.models.stacked import evaluating
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import Tensors, masked_mean, move


class DicoPolicy(Policy):
    network: Dico
    gives_actions = True  # it scales the outputs themselves
    unswitchable = (
        "uses dico, which always has a deviation for each agent. Change its diversity with "
        "`marltui set RUN model.desired_snd=0`."
    )

    def __init__(
        self,
        config: Config,
        spec: GroupSpec,
        actions: ActionSpace,
        sharing: Sharing,
        n_outputs: int,
        means: Sequence[int],
        delayed: bool,
    ) -> None:
        if not means or actions.choices:
            raise UsageError(
                f"model=dico needs PPO or DDPG with only continuous actions, unlike group "
                f"{spec.name}."
            )
        model, experiment = cast(DicoConfig, config.model), config.experiment
        dico = Dico(model, spec, n_outputs, list(means), Options.of(experiment)).to(actions.device)
        Trainable.__init__(self, dico, block_of_each(False, spec.agents), experiment, delayed)
        self._in_range = Trainable(dico, (0,), experiment.model_copy(update={"lr": model.range_lr}))
        self._low = torch.cat([box.low for box in actions.boxes.values()], -1)
        self._high = torch.cat([box.high for box in actions.boxes.values()], -1)

    def configure(self, config: Config) -> None:
        super().configure(config)
        self.network.desired.fill_(cast(DicoConfig, config.model).desired_snd)

    def after_step(self, batch: Any) -> Tensors:
        """Scaled deviations can push an action out of bounds. A second optimizer pulls it back."""
        view = batch.now.view
        with evaluating(self.network) as policy:
            means = policy(view)[..., policy.means]
        excess = means - means.detach().clamp(self._low, self._high)
        loss = masked_mean(excess.square().sum(-1), view.alive)
        loss.backward()
        norms = self._in_range.gradient_norms()
        # Within the range there is no step, or Adam's momentum would go on pushing.
        self._in_range.step(norms, skipped=~((loss > 0) & norms.norm().isfinite()))
        return {"range": loss.detach()}

    def settle(self, recent: Rows) -> None:
        self.network.calibrate(move(recent.view, self.lr.device))

    def more_state(self) -> dict[str, Any]:
        return {"range": self._in_range.state_dict()}

    def load_more_state(self, state: dict[str, Any]) -> None:
        self._in_range.load_state_dict(state["range"])
