"""MAPPO with one more loss term: nearby observations should give nearby policies.

marltui launch algorithm=examples/smooth_mappo.py:SmoothMappo algorithm.smoothness=0.5
"""

import torch

from marltui.algorithms import Live, Mappo, PpoSettings


class SmoothSettings(PpoSettings):
    smoothness: Live[float] = 0.1
    noise: float = 0.05


class SmoothMappo(Mappo):
    settings: SmoothSettings

    def losses(self, batch):
        view, rnn_state = batch.now.view, batch.now.first_rnn_state
        nearby = {
            name: x + self.settings.noise * torch.randn_like(x) if x.is_floating_point() else x
            for name, x in view.observation.items()
        }
        shifted = self.policy(view._replace(observation=nearby), rnn_state)
        roughness = batch.mean((self.policy(view, rnn_state) - shifted).square().sum(-1))
        self.log("roughness", roughness)
        return super().losses(batch) | {"smoothness": self.settings.smoothness * roughness}
