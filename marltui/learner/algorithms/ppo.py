"""IPPO and MAPPO: PPO (Schulman et al., 2017) with critics that see one agent or the group."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchrl.objectives import distance_loss

from marltui.config.sections.algorithms import PpoSettings
from marltui.learner.algorithms.base import Setup
from marltui.learner.algorithms.on_policy import Minibatch, OnPolicy
from marltui.learner.algorithms.stochastic import Stochastic
from marltui.learner.algorithms.value_scale import ValueScale
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.optim.gauges import Measured, Reading
from marltui.learner.tensors import Tensors, directly, masked_mean

# Far out in a narrow Gaussian's tail, one step can overflow a ratio.
MAX_LOG_RATIO = 20


class Ippo(Stochastic, OnPolicy):
    settings: PpoSettings
    capturable = True

    def __init__(self, setup: Setup) -> None:
        self.scale = ValueScale(setup.device)
        super().__init__(setup)

    def build(self) -> None:
        self.add_stochastic_policy()
        self.critic = self.add_critic()
        for module in (self.policy, self.critic):
            module.network.scale_outputs(self.experiment.on_policy_output_init_scale)

    def value(self, rows: Rows) -> Tensor:
        """On the scale of `value_target`."""
        memory = [rows.first_rnn_state] if self.experiment.share_trunk else []
        values: Tensor = self.critic(rows.view, *memory)
        return values.squeeze(-1)

    def recorded_value(self, rows: Rows) -> Tensor:
        return self.rewards.unit * self.scale.values(self.value(rows))

    def prepare(self, experience: Experience) -> Tensors:
        rows = experience.rows
        values = self.scale.values(self.for_all_rows(rows, self.value))
        advantage = self.advantages(experience, values, self.settings.lmbda)
        target = advantage + values
        self.gauges.note(rows.live, value_error=advantage, value_target=target)
        if self.experiment.on_policy_scale_values:
            self.scale_values(*self.scale.follow(target, rows.live))
        return {
            "advantage": advantage,
            "value": self.scale.outputs(values),
            "value_target": self.scale.outputs(target),
        }

    def scale_values(self, factor: Tensor, shift: Tensor) -> None:
        """Adjust the critic, so that its values stay the same as their scale moves (PopArt)."""
        if hasattr(self, "critic"):  # a subclass may have its values from elsewhere
            self.critic.network.scale_outputs(factor, shift)

    def losses(self, batch: Minibatch) -> Tensors:
        return self.policy_losses(batch) | self.critic_losses(batch)

    def policy_losses(self, batch: Minibatch) -> Tensors:
        taken, advantage = batch.now.decision, batch.extras["advantage"]
        epsilon, entropy_coef = self._tensors["clip_epsilon"], self._tensors["entropy_coef"]
        distribution = self.distribution(batch.now)
        log_prob, entropy = distribution.log_prob(taken.action), distribution.entropy()
        change = log_prob - taken.log_prob
        ratio = self.probability_ratio(change, batch.live)
        clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
        objective = torch.minimum(ratio * advantage, clipped * advantage)
        self.gauges.note(batch.live, log_ratio=change, log_prob=log_prob, entropy=entropy)
        return {
            "objective": -batch.mean(objective),
            "entropy": -entropy_coef * batch.mean(entropy),
        }

    def probability_ratio(self, log_ratio: Tensor, live: Tensor) -> Tensor:
        return log_ratio.where(live, 0).clamp_max(MAX_LOG_RATIO).exp()

    def critic_losses(self, batch: Minibatch) -> Tensors:
        value, target = self.value(batch.now), batch.extras["value_target"]
        error = distance_loss(value, target, self.settings.loss_critic_type)
        if clip := self.settings.clip_value:
            clipped = value.clamp(batch.extras["value"] - clip, batch.extras["value"] + clip)
            error = error.maximum(distance_loss(clipped, target, self.settings.loss_critic_type))
        return {"critic": self.settings.critic_coef * batch.mean(error)}

    def metrics(self) -> Mapping[str, Tensor | float | Measured]:
        gauges, names = (
            self.gauges,
            ("log_ratio", "log_prob", "entropy", "value_error", "value_target"),
        )
        readings = {name: gauges.first(name) for name in names if name in gauges}
        readings |= {"last_log_ratio": gauges.last("log_ratio")} if "log_ratio" in gauges else {}
        run = directly if self.recurrent else self.run_pass  # whose readings keep changing shape
        return run(self._metrics, readings, ("metrics", *readings))

    def _metrics(self, readings: dict[str, Reading], _kind: object) -> dict[str, Measured]:
        values: dict[str, Measured] = {}
        if "log_ratio" in readings:
            first, last = readings["log_ratio"], readings["last_log_ratio"]
            epsilon = self._tensors["clip_epsilon"]
            values = {
                "first_ratio": first.mean(Tensor.exp),
                "first_ratio_error": first.mean(lambda x: x.expm1().abs()),
                "log_prob": readings["log_prob"].mean(),
                "expected_log_prob": readings["entropy"].mean(Tensor.neg),
                "kl": last.mean(lambda x: x.double().expm1() - x),
                "clip_fraction": last.mean(lambda x: (x.expm1().abs() > epsilon).float()),
            }
        if "value_error" in readings:
            error, target = (readings[x].variance() for x in ("value_error", "value_target"))
            values["explained_variance"] = Measured(1 - error / target, target > 0)
        return {f"ppo/{key}": value for key, value in values.items()}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"value_scale": self.scale.centre_and_unit}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.take_scales(state)

    def take_scales(self, state: dict[str, Any]) -> None:
        super().take_scales(state)
        if "value_scale" in state:
            self.scale.centre_and_unit.copy_(state["value_scale"])

    def _numbers(self) -> dict[str, float]:
        return self.settings.model_dump(include={"clip_epsilon", "entropy_coef"})

    def _minibatch(self, rows: Rows, extras: Tensors, places: Tensor, own: Tensor) -> Minibatch:
        batch = super()._minibatch(rows, extras, places, own)
        if self.settings.normalize_advantage:
            batch.extras["advantage"] = standardised(batch.extras["advantage"], batch.live)
        return batch


class Mappo(Ippo):
    capturable = True


def standardised(advantage: Tensor, live: Tensor) -> Tensor:
    """Agent by agent, since their rewards may be on different scales."""
    centred = advantage - masked_mean(advantage, live, dim=(0, 1))
    return centred / (masked_mean(centred.square(), live, dim=(0, 1)).sqrt() + 1e-6)
