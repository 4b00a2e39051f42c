"""QMIX (Rashid et al., 2018): VDN with a monotonic mix, whose weights depend on the state."""

import torch
from torch import Tensor, nn
from torchrl.modules import QMixer

from marltui.config.sections.algorithms import QmixSettings
from marltui.learner.algorithms.vdn import Vdn
from marltui.learner.envs.grouped import View


class Qmix(Vdn):
    settings: QmixSettings
    capturable = True

    def build(self) -> None:
        super().build()
        size, settings = self.state_size, self.settings
        mixer = QMixer((size,), settings.mixing_embed_dim, len(self.spec.agents), self.device)
        if width := settings.hypernet_embed_dim:
            for name in ("hyper_w_1", "hyper_w_final"):
                last = nn.Linear(width, getattr(mixer, name).out_features)
                setattr(mixer, name, nn.Sequential(nn.Linear(size, width), nn.ReLU(), last))
            _start_near_a_sum(mixer)
        self.mixer = self.add_module("mixer", mixer, delayed=settings.delay_value)
        self.mixer.scale_lr(settings.mixer_lr_scale)

    def mix(self, values: Tensor, view: View, delayed: bool) -> Tensor:
        steps = self.state(view)[:, -values.shape[1] :]
        mixer = self.mixer.target if delayed else self.mixer.network
        mixed: Tensor = mixer(values[..., None].contiguous(), steps.contiguous())
        return mixed


@torch.no_grad()
def _start_near_a_sum(mixer: QMixer) -> None:
    """Random weights grow with the state's square, which lures agents to states never seen."""
    for layer in (mixer.hyper_w_1[-1], mixer.hyper_w_final[-1]):
        layer.weight.mul_(0.1)
        layer.bias.fill_(mixer.embed_dim**-0.5)
    for layer in (mixer.hyper_b_1, mixer.V[-1]):
        layer.weight.mul_(0.1)
        layer.bias.zero_()
