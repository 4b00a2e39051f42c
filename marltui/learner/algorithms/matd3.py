"""MATD3 (Ackermann et al., 2019): MADDPG with TD3's three guards against values that are too high.

Targets take the lower of two critics, on an action with noise, and the policy steps less often.
"""

from torch import Tensor

from marltui.config.sections.algorithms import Matd3Settings
from marltui.learner.algorithms.ddpg import Maddpg
from marltui.learner.envs.grouped import View
from marltui.learner.noise import normal
from marltui.learner.optim.phases import Phase


class Matd3(Maddpg):
    settings: Matd3Settings
    capturable, n_critics = True, 2

    def phases(self) -> list[Phase]:
        return [
            Phase(self.critic_losses, modules=["critic"]),
            Phase(self.policy_losses, modules=["policy"], every=self.settings.policy_delay),
        ]

    def target_action(self, outputs: Tensor, view: View) -> dict[str, Tensor]:
        action, clip = super().target_action(outputs, view), self.settings.target_noise_clip
        noise = {
            name: (self.settings.target_noise * normal(action[name])).clamp(-clip, clip)
            for name in self.actions.boxes
        }
        return self.with_noise(action, noise)
