"""From a policy's outputs to a distribution over each agent's whole action."""

import torch
from tensordict.nn import NormalParamExtractor
from torch import Tensor
from torch.distributions import Distribution
from torchrl.data import Categorical, TensorSpec
from torchrl.modules import IndependentNormal, TanhNormal

from marltui.learner.tensors import Tensors


class ActionDistribution:
    """Independent heads. Log-probs and entropies are `[..., agents]`, summed over the heads."""

    def __init__(self, heads: dict[str, Distribution]) -> None:
        self.heads = heads

    def sample(self) -> Tensors:
        return {name: head.sample() for name, head in self.heads.items()}

    def greedy(self) -> Tensors:
        return {
            name: head.deterministic_sample if isinstance(head, TanhNormal) else head.mode
            for name, head in self.heads.items()
        }

    def log_prob(self, action: Tensors) -> Tensor:
        for name, head in self.heads.items():
            # Torch would broadcast a stray dimension into a wrong answer, without a word.
            if action[name].shape != (expected := head.batch_shape + head.event_shape):
                given = tuple(action[name].shape)
                raise ValueError(f"action {name!r} is {given}, and should be {tuple(expected)}")
        return _total([head.log_prob(action[name]) for name, head in self.heads.items()])

    def entropy(self) -> Tensor:
        return _total([_entropy(head) for head in self.heads.values()])


class ActionHeads:
    def __init__(
        self, specs: dict[str, TensorSpec], scale_mapping: str, squash: bool, device: torch.device
    ) -> None:
        self._specs = {name: spec.to(device) for name, spec in specs.items()}
        self._gaussian_parameters = NormalParamExtractor(scale_mapping)
        self._squash = squash
        self._sizes = [
            spec.n if isinstance(spec, Categorical) else 2 * spec.shape[-1]
            for spec in specs.values()
        ]
        self.n_outputs = sum(self._sizes)

    def distribution(self, outputs: Tensor) -> ActionDistribution:
        parts = zip(self._specs.items(), outputs.split(self._sizes, -1), strict=True)
        return ActionDistribution({name: self._head(spec, part) for (name, spec), part in parts})

    def _head(self, spec: TensorSpec, outputs: Tensor) -> Distribution:
        if isinstance(spec, Categorical):
            return torch.distributions.Categorical(logits=outputs)
        loc, scale = self._gaussian_parameters(outputs)
        gaussian: Distribution = (
            TanhNormal(loc, scale, low=spec.low, high=spec.high)
            if self._squash
            else IndependentNormal(loc, scale)
        )
        return gaussian


def _entropy(head: Distribution) -> Tensor:
    if isinstance(head, TanhNormal):  # which has no closed form: one sample estimates it
        estimate: Tensor = -head.rsample_and_log_prob()[1]
        return estimate
    return head.entropy()


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
