"""MATD3 (Ackermann et al., 2019): MADDPG with TD3's three guards against values that are too high.

Targets take the lower of two critics, on an action with noise, and the policy steps less often.
"""

import torch
from pydantic import Field
from torch import Tensor

from marltui.algorithms import DdpgSettings, Live, Maddpg, Phase, Transitions


class Matd3Settings(DdpgSettings):
    policy_delay: Live[int] = Field(ge=1)
    target_noise: Live[float] = Field(ge=0)
    target_noise_clip: Live[float] = Field(ge=0)


class Matd3(Maddpg):
    settings: Matd3Settings
    capturable, n_critics = True, 2

    def phases(self) -> list[Phase]:
        return [
            Phase(self.critic_losses, modules=["critic"]),
            Phase(self.policy_losses, modules=["policy"], every=self.settings.policy_delay),
        ]

    def action_ahead(self, batch: Transitions) -> dict[str, Tensor]:
        action, clip = super().action_ahead(batch), self.settings.target_noise_clip
        noise = {
            name: (self.settings.target_noise * torch.randn_like(action[name])).clamp(-clip, clip)
            for name in self.actions.boxes
        }
        return self.with_noise(action, noise)
