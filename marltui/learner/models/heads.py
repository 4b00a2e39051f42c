"""From a policy's outputs to a distribution over each agent's whole action."""

import torch
from tensordict.nn import NormalParamExtractor
from torch import Tensor
from torch.distributions import Categorical, Distribution, Normal, kl_divergence
from torchrl.modules import IndependentNormal, TanhNormal

from marltui.learner.models.actions import ActionSpace
from marltui.learner.tensors import Tensors

# Finite, so that a masked action's probability of exactly 0 times its log-prob is 0, not NaN.
MASKED_LOGIT = -1e9


class ActionDistribution:
    """Independent heads. Log-probs and entropies are `[..., agents]`, summed over the heads."""

    def __init__(self, heads: dict[str, Distribution], outputs: Tensor) -> None:
        self.heads = heads
        self._shape = outputs.shape[:-1]
        self._zeros = outputs.new_zeros(*self._shape, 1)

    def sample(self) -> Tensors:
        """Continuous actions carry the gradient, if it is being recorded."""
        return {n: h.rsample() if h.has_rsample else h.sample() for n, h in self.heads.items()}

    def greedy(self) -> Tensors:
        return {
            name: head.deterministic_sample if isinstance(head, TanhNormal) else head.mode
            for name, head in self.heads.items()
        }

    def log_prob(self, action: Tensors) -> Tensor:
        for name, head in self.heads.items():
            # Torch would broadcast a stray dimension into a wrong answer, without a word.
            if action[name].shape != (expected := self._shape + head.event_shape):
                given = tuple(action[name].shape)
                raise ValueError(f"action {name!r} is {given}, and should be {tuple(expected)}")
        return _total([head.log_prob(action[name]) for name, head in self.heads.items()])

    def entropy(self) -> Tensor:
        return _total([_entropy(head) for head in self.heads.values()])

    def spreads(self) -> list[tuple[Tensor, Tensor]]:
        """How widely each head samples, and how widely it could. Both are `[..., agents]`."""
        pairs = []
        for head in self.heads.values():
            if isinstance(head, Categorical):
                most = (head.logits > MASKED_LOGIT / 2).sum(-1).log()
                pairs.append((head.entropy(), most))
                continue
            gaussian = _gaussian(head)
            width = gaussian.scale.clamp_max(1)
            if isinstance(head, TanhNormal):  # one σ to each side, as a share of the range
                ends = [(gaussian.loc + side * gaussian.scale).tanh() for side in (1, -1)]
                width = (ends[0] - ends[1]) / 2
            pairs.append((width.mean(-1), self._zeros[..., 0] + 1))
        return pairs

    def distance(self, other: "ActionDistribution") -> Tensor:
        """W2 between the Gaussians before squashing, plus total variation between the choices."""
        variation = (self.choice_log_probs().exp() - other.choice_log_probs().exp()).abs().sum(-1)
        return self._squared_w2(other).sqrt() + variation / 2

    def imitation_loss(self, teacher: "ActionDistribution") -> Tensor:
        pairs = zip(self.heads.values(), teacher.heads.values(), strict=True)
        choices = [kl_divergence(t, own) for own, t in pairs if isinstance(own, Categorical)]
        return _total([self._squared_w2(teacher), *choices])

    def _squared_w2(self, other: "ActionDistribution") -> Tensor:
        total = self._zeros[..., 0]
        for one, two in zip(self.heads.values(), other.heads.values(), strict=True):
            if not isinstance(one, Categorical):
                a, b = _gaussian(one), _gaussian(two)
                total = total + ((a.loc - b.loc).square() + (a.scale - b.scale).square()).sum(-1)
        return total

    def draw(self) -> tuple[Tensors, Tensor]:
        """A sample, and the log-prob of each combination of choices together with its vectors.

        So an expectation over the discrete heads can be exact, while the continuous are sampled.
        """
        action, terms = {}, []
        for name, head in self.heads.items():
            if isinstance(head, Categorical):
                action[name] = head.sample()
            else:
                action[name], log_prob = _rsample(head)
                terms.append(log_prob[..., None])
        return action, _total([self.choice_log_probs(), *terms])

    def choice_log_probs(self) -> Tensor:
        """`[..., agents, combinations]`. Without discrete heads, there is one combination."""
        joint = self._zeros
        for head in self.heads.values():
            if isinstance(head, Categorical):
                joint = (joint[..., :, None] + head.logits[..., None, :]).flatten(-2)
        return joint


class StochasticHeads:
    def __init__(self, space: ActionSpace, scale_mapping: str, squash: bool) -> None:
        self._space, self._squash = space, squash
        with torch.device("cpu"):  # it computes a constant, also while networks are only planned
            self._gaussian_parameters = NormalParamExtractor(scale_mapping)
        self._sizes = {name: 2 * box.low.shape[-1] for name, box in space.boxes.items()}
        self._sizes |= space.choices
        self.n_outputs = sum(self._sizes.values())
        self.means: list[int] = []
        """Which outputs are a Gaussian's mean."""
        for box in space.boxes.values():
            start = 2 * len(self.means)
            self.means += range(start, start + box.low.shape[-1])

    def distribution(self, outputs: Tensor, action_mask: Tensor) -> ActionDistribution:
        parts = dict(zip(self._sizes, outputs.split(list(self._sizes.values()), -1), strict=True))
        heads: dict[str, Distribution] = {}
        for name, box in self._space.boxes.items():
            loc, scale = self._gaussian_parameters(parts[name])
            if self._squash and box.bounded:
                heads[name] = TanhNormal(loc, scale, low=box.low, high=box.high)
            else:
                heads[name] = IndependentNormal(loc, scale)
        for name, allowed in self._space.allowed(action_mask).items():
            heads[name] = Categorical(logits=parts[name].where(allowed, MASKED_LOGIT))
        return ActionDistribution(heads, outputs)


def _gaussian(head: Distribution) -> Normal:
    return head if isinstance(head, Normal) else _gaussian(head.base_dist)  # type: ignore[attr-defined]


def _rsample(head: Distribution) -> tuple[Tensor, Tensor]:
    if isinstance(head, TanhNormal):  # scored before the squashing, which can't always be undone
        drawn: tuple[Tensor, Tensor] = head.rsample_and_log_prob()
        return drawn
    sample = head.rsample()
    return sample, head.log_prob(sample)


def _entropy(head: Distribution) -> Tensor:
    # A squashed Gaussian's has no closed form, so one sample estimates it.
    return -_rsample(head)[1] if isinstance(head, TanhNormal) else head.entropy()


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
