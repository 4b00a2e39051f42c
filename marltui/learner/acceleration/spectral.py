"""A convolution as a product of spectra, whose cost barely grows with the kernel's size.

The images are small, so their Fourier transforms are matrix products too.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from marltui.learner.acceleration.dense import Dense
from marltui.learner.acceleration.precision import coarse
from marltui.learner.models.stacked import is_opaque

Pair = tuple[int, ...]

# Its products are smaller than a direct convolution's, and run at a lower rate.
LEAST_SAVING = 2
# Spectra are several times the size of their images, and should stay in the cache.
IMAGES_AT_ONCE = 50


class _Transforms(NamedTuple):
    """Matrices, with a real and then an imaginary part for each frequency."""

    of_image: Tensor
    of_kernel: Tensor
    back: Tensor


def suits_spectra(layer: nn.Conv2d) -> bool:
    plain = layer.stride == layer.dilation == (1, 1) and layer.groups == 1
    padded = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return not layer.weight.is_cuda and plain and padded and min(layer.kernel_size) >= 5


class SpectralConv2d(nn.Conv2d):
    onednn: bool
    bf16: bool

    def forward(self, input: Tensor) -> Tensor:
        assert not isinstance(self.padding, str)
        geometry = (tuple(input.shape[-2:]), self.kernel_size, self.padding)
        if input.ndim != 4 or not is_opaque(input) or not self._is_cheaper(len(input), *geometry):
            # With channels last, torch would copy the whole kernel into that order.
            return super().forward(input.contiguous())
        of_image, of_kernel, back = _transforms(*geometry, input.dtype, input.device)
        n_in, n_out = self.in_channels, self.out_channels
        kernels = self._product(of_kernel, self.weight.permute(2, 3, 1, 0).flatten(2).flatten(0, 1))
        kernels = self._rounded(kernels).view(-1, 2 * n_in, n_out)

        def convolved(images: Tensor) -> Tensor:
            spectra = self._product(of_image, images.permute(2, 3, 0, 1).flatten(2).flatten(0, 1))
            real, imaginary = self._rounded(spectra).view(-1, 2, len(images), n_in).unbind(1)
            # Times the kernel's conjugate: what networks call a convolution is a correlation.
            halves = torch.cat([real, imaginary], 1), torch.cat([imaginary, -real], 1)
            spectra = torch.cat(halves, 2) @ kernels
            sums = self._product(back, spectra.view(-1, len(images) * n_out)).to(input.dtype)
            sums = sums.view(*_output_size(*geometry), len(images), n_out)
            return (sums if self.bias is None else sums + self.bias).permute(2, 3, 0, 1)

        return torch.cat([convolved(images) for images in input.split(IMAGES_AT_ONCE)])

    def _rounded(self, values: Tensor) -> Tensor:
        return coarse(values) if self.bf16 else values

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        left, right = self._rounded(left), self._rounded(right)
        return Dense.apply(left, right.T, None, False, self.onednn)  # type: ignore[no-any-return, no-untyped-call]

    def _is_cheaper(self, n_images: int, image: Pair, kernel: Pair, padding: Pair) -> bool:
        """By the count of multiplications."""
        n_in, n_out = self.in_channels, self.out_channels
        height, width = _periods(image, padding)
        outputs, taps = math.prod(_output_size(image, kernel, padding)), math.prod(kernel)
        each_image = math.prod(image) * n_in + 2 * n_in * n_out + outputs * n_out
        spectral = 2 * height * (width // 2 + 1) * (taps * n_in * n_out + n_images * each_image)
        return LEAST_SAVING * spectral < n_images * outputs * taps * n_in * n_out


def _output_size(image: Pair, kernel: Pair, padding: Pair) -> Pair:
    return tuple(n + 2 * p - k + 1 for n, k, p in zip(image, kernel, padding, strict=True))


def _periods(image: Pair, padding: Pair) -> Pair:
    """So long that whatever wraps round falls on padding."""
    return tuple(n + p for n, p in zip(image, padding, strict=True))


@cache
def _transforms(
    image: Pair, kernel: Pair, padding: Pair, dtype: torch.dtype, _device: torch.device
) -> _Transforms:
    """The device is the default one, which `plan` changes."""
    height, width = _periods(image, padding)
    # Real values have a mirrored spectrum, so half of it will do.
    frequencies = _grid((height, width // 2 + 1))

    def waves(points: Tensor) -> Tensor:
        angles = 2 * math.pi * (frequencies / torch.tensor([height, width])) @ points.T
        return torch.stack([angles.cos(), -angles.sin()], 1).flatten(0, 1)

    has_mirror = 2 * frequencies[:, 1] % width != 0
    weights = (1 + has_mirror.double()).repeat_interleave(2) / (height * width)
    back = waves(_grid(_output_size(image, kernel, padding))).T * weights
    matrices = waves(_grid(image)), waves(_grid(kernel) - torch.tensor(padding)), back
    return _Transforms(*(matrix.to(dtype).contiguous() for matrix in matrices))


def _grid(size: Pair) -> Tensor:
    points: Tensor = torch.cartesian_prod(*(torch.arange(n, dtype=torch.double) for n in size))
    return points
