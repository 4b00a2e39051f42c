"""Convolutions over an agent's images, then an MLP over the result and its other inputs."""

import torch
from torch import Tensor, nn
from torchrl.modules import ConvNet

from marltui.config.sections.models import CnnConfig
from marltui.errors import UsageError
from marltui.learner.envs.spec import Shapes
from marltui.learner.models.mlp import as_float, features, make_mlp, n_features
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import load


class Cnn(nn.Module):
    def __init__(self, config: CnnConfig, shapes: Shapes, n_outputs: int) -> None:
        super().__init__()
        self._scale_pixels = config.scale_pixels
        self._images = [name for name, shape in shapes.items() if len(shape) == 3]
        sizes = {shapes[name][:2] for name in self._images}
        if len(sizes) != 1:
            raise UsageError(
                "layers/cnn needs images of one size, shaped height × width × channels. "
                f"Its inputs are {shapes}."
            )
        channels = sum(shapes[name][2] for name in self._images)
        self.encoder = ConvNet(
            in_features=channels,
            num_cells=config.cnn_num_cells,
            kernel_sizes=config.cnn_kernel_sizes,
            strides=config.cnn_strides,
            paddings=config.cnn_paddings,
            activation_class=load(config.cnn_activation_class),
            activation_kwargs=config.cnn_activation_kwargs,
            norm_class=config.cnn_norm_class and load(config.cnn_norm_class),
            norm_kwargs=config.cnn_norm_kwargs,
        )
        others = n_features(shape for name, shape in shapes.items() if name not in self._images)
        width = self._encoded_width(channels, *sizes.pop()) + others
        self.head = make_mlp(config.head, width, n_outputs)
        if config.guard_encoder and config.mlp_num_cells:
            # Adam moves each of thousands of weights by about lr, all the same way, so this layer's
            # sums leap and saturate a Tanh within a few steps. The encoder then gets no gradient.
            self.head.insert(1, nn.LayerNorm(config.mlp_num_cells[0]))

    def forward(self, inputs: Tensors) -> Tensor:
        convert = as_float if self._scale_pixels else Tensor.float
        image = torch.cat([convert(inputs[name]) for name in self._images], -1)
        others = [tensor for name, tensor in inputs.items() if name not in self._images]
        outputs: Tensor = self.head(features([self.encoder(image.movedim(-1, 1)), *others]))
        return outputs

    @torch.no_grad()
    def _encoded_width(self, channels: int, height: int, width: int) -> int:
        try:
            return int(self.encoder.eval()(torch.zeros(1, channels, height, width)).shape[-1])
        except RuntimeError as error:
            raise UsageError(
                f"layers/cnn doesn't fit an image {height} high and {width} wide, with {channels} "
                f"channels last: {error}"
            ) from error
        finally:
            self.encoder.train()
