"""From a policy's outputs to a distribution over each agent's whole action."""

import torch
from tensordict.nn import NormalParamExtractor
from torch import Tensor

from marltui.learner.envs.actions import ActionSpace
from marltui.learner.models.distributions import Categorical, Gaussian, Squashed
from marltui.learner.tensors import Tensors


class ActionDistribution:
    """Independent heads. Log-probs and entropies are `[..., agents]`, summed over the heads."""

    def __init__(
        self, vectors: dict[str, Gaussian], choices: dict[str, Categorical], outputs: Tensor
    ) -> None:
        self._vectors, self._choices = vectors, choices
        self.heads: dict[str, Gaussian | Categorical] = {**vectors, **choices}
        self._zeros = outputs.new_zeros(*outputs.shape[:-1], 1)

    def sample(self) -> Tensors:
        """Continuous actions carry the gradient, if it is being recorded."""
        return {name: head.sample() for name, head in self.heads.items()}

    def greedy(self) -> Tensors:
        return {name: head.greedy() for name, head in self.heads.items()}

    def log_prob(self, action: Tensors) -> Tensor:
        for name, head in self.heads.items():
            # Torch would broadcast a stray dimension into a wrong answer, without a word.
            if (given := tuple(action[name].shape)) != (expected := tuple(head.action_shape)):
                raise ValueError(f"action {name!r} is {given}, and should be {expected}")
        return _total([head.log_prob(action[name]) for name, head in self.heads.items()])

    def entropy(self) -> Tensor:
        return _total([head.entropy() for head in self.heads.values()])

    def distance(self, other: "ActionDistribution") -> Tensor:
        """W2 between the Gaussians before squashing, plus total variation between the choices."""
        variation = (self.choice_log_probs().exp() - other.choice_log_probs().exp()).abs().sum(-1)
        return self._squared_w2(other).sqrt() + variation / 2

    def imitation_loss(self, teacher: "ActionDistribution") -> Tensor:
        choices = [own.divergence_from(teacher._choices[n]) for n, own in self._choices.items()]
        return _total([self._squared_w2(teacher), *choices])

    def _squared_w2(self, other: "ActionDistribution") -> Tensor:
        total = self._zeros[..., 0]
        for a, b in zip(self._vectors.values(), other._vectors.values(), strict=True):
            total = total + ((a.loc - b.loc).square() + (a.scale - b.scale).square()).sum(-1)
        return total

    def draw(self) -> tuple[Tensors, Tensor]:
        """A sample, and the log-prob of each combination of choices together with its vectors.

        So an expectation over the discrete heads can be exact, while the continuous are sampled.
        """
        action, total = {}, self.choice_log_probs()
        for name, head in self._vectors.items():
            action[name], log_prob = head.draw()
            total = total + log_prob[..., None]
        return action | {name: head.sample() for name, head in self._choices.items()}, total

    def choice_log_probs(self) -> Tensor:
        """`[..., agents, combinations]`. Without discrete heads, there is one combination."""
        joint = self._zeros
        for head in self._choices.values():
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
        vectors: dict[str, Gaussian] = {}
        for name, box in self._space.boxes.items():
            loc, scale = self._gaussian_parameters(parts[name])
            squashed = self._squash and box.bounded
            vectors[name] = (Squashed if squashed else Gaussian)(loc, scale, box)
        allowed = self._space.allowed(action_mask)
        choices = {name: Categorical(parts[name], mask) for name, mask in allowed.items()}
        return ActionDistribution(vectors, choices, outputs)


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
