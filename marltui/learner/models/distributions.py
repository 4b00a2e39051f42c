"""The distribution of one action head.

TorchRL's and torch's look at their values as they are built or sampled. That makes a GPU wait, and
a NaN in them poisons its whole context. Tests pin these to theirs.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from marltui.learner import noise
from marltui.learner.envs.actions import Bounds

# Finite, so that a masked action's probability of exactly 0 times its log-prob is 0, not NaN.
MASKED_LOGIT = -1e9
# A squashed action stays this far inside its bounds, where its log-prob is still finite.
WITHIN = 1 - 1e-6
# From here on it counts as being at its bound, with room for rounding.
AT_BOUND = 1 - 2e-6

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_FURTHEST = 10  # standard deviations, where a tail's mass still fits in a float


class Gaussian:
    """Independent along the last dimension. A part whose bounds are equal counts for nothing."""

    def __init__(self, loc: Tensor, scale: Tensor, box: Bounds | None = None) -> None:
        self._box, self._free = box, box.free if box else None
        if self._free is not None:
            loc, scale = loc.where(self._free, 0), scale.where(self._free, 1)
        self.loc, self.scale, self.action_shape = loc, scale, loc.shape

    def sample(self) -> Tensor:
        return self._finished(torch.addcmul(self.loc, self.scale, self._noise()))

    def draw(self) -> tuple[Tensor, Tensor]:
        """A sample and its log-prob, scored before any squashing, which can't always be undone."""
        raw = torch.addcmul(self.loc, self.scale, drawn := self._noise())
        return self._finished(raw), self._log_density(raw, drawn)

    def greedy(self) -> Tensor:
        return self._finished(self.loc)

    def log_prob(self, action: Tensor) -> Tensor:
        return self._log_density(action, (action - self.loc) / self.scale)

    def entropy(self) -> Tensor:
        return self._total(self.scale.log() + (0.5 + _LOG_ROOT_TWO_PI))

    def spread(self) -> tuple[Tensor, Tensor]:
        """How widely it samples, and how widely it could."""
        return self._mean_width(self.scale.clamp_max(1))

    def _noise(self) -> Tensor:
        return noise.normal(self.loc, self.action_shape)

    def _finished(self, raw: Tensor) -> Tensor:
        return (
            raw if self._box is None or self._free is None else raw.where(self._free, self._box.low)
        )

    def _total(self, terms: Tensor) -> Tensor:
        return (terms if self._free is None else terms.where(self._free, 0)).sum(-1)

    def _mean_width(self, widths: Tensor) -> tuple[Tensor, Tensor]:
        if self._free is None:
            return (width := widths.mean(-1)), torch.ones_like(width)
        return self._total(widths), self._total(torch.ones_like(widths))

    def _log_density(self, raw: Tensor, noise: Tensor) -> Tensor:
        return -self._total(self._surprisal(noise))

    def _surprisal(self, noise: Tensor) -> Tensor:
        return noise.square() / 2 + _LOG_ROOT_TWO_PI + self.scale.log()


class Squashed(Gaussian):
    """A Gaussian through a tanh, stretched to a box."""

    def __init__(self, loc: Tensor, scale: Tensor, box: Bounds) -> None:
        super().__init__(loc, scale, box)
        self._centre, self._reach = (box.high + box.low) / 2, (box.high - box.low) / 2

    def log_prob(self, action: Tensor) -> Tensor:
        """An action at its bound stands for every draw beyond it, so it has the whole tail's mass.

        By the density there, a mean past the bound would flee ever further from its own actions.
        """
        reach = self._reach if self._free is None else self._reach.where(self._free, 1)
        unit = (action - self._centre) / reach
        raw = unit.clamp(-AT_BOUND, AT_BOUND).atanh()
        noise = (raw - self.loc) / self.scale
        tail = ((noise * raw.sign()).clamp_max(_FURTHEST) / math.sqrt(2)).erfc() / 2
        surprisal = self._surprisal(noise).where(unit.abs() < AT_BOUND, -tail.log())
        return -self._total(surprisal) - self._log_slope(raw)

    def entropy(self) -> Tensor:
        return -self.draw()[1]  # it has no closed form, so one sample estimates it

    def spread(self) -> tuple[Tensor, Tensor]:
        """One σ to each side, as a share of the range."""
        width, most = self._mean_width(
            (self.loc + self.scale).tanh() - (self.loc - self.scale).tanh()
        )
        return width / 2, most

    def _finished(self, raw: Tensor) -> Tensor:
        return torch.addcmul(self._centre, self._reach, raw.tanh().clamp(-WITHIN, WITHIN))

    def _log_density(self, raw: Tensor, noise: Tensor) -> Tensor:
        return super()._log_density(raw, noise) - self._log_slope(raw)

    def _log_slope(self, raw: Tensor) -> Tensor:
        return self._total((4 * self._reach).log() - 2 * (raw + softplus(-2 * raw)))


class Categorical:
    def __init__(self, logits: Tensor, allowed: Tensor) -> None:
        self.logits = logits.where(allowed, MASKED_LOGIT).log_softmax(-1)
        self.action_shape, self._allowed = logits.shape[:-1], allowed

    def sample(self) -> Tensor:
        """The first of several exponential clocks to ring."""
        rates = self.logits.detach().exp()
        return (rates / noise.exponential(rates)).argmax(-1)

    def straight_through(self, temperature: float) -> Tensor:
        """A sample as a one-hot, with the gradient of its Gumbel-softmax."""
        soft = ((self.logits - noise.exponential(self.logits).log()) / temperature).softmax(-1)
        return torch.zeros_like(soft).scatter_(-1, soft.argmax(-1, True), 1) - soft.detach() + soft

    def greedy(self) -> Tensor:
        return self.logits.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.logits.gather(-1, action[..., None]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.logits.exp() * self.logits).sum(-1)

    def spread(self) -> tuple[Tensor, Tensor]:
        return self.entropy(), self._allowed.sum(-1).log()

    def divergence_from(self, teacher: "Categorical") -> Tensor:
        return (teacher.logits.exp() * (teacher.logits - self.logits)).sum(-1)
