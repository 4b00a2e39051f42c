"""A network together with its optimizer, which must change partition as one."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grad_value_, clip_grads_with_norm_, get_total_norm

from marltui.config.experiment import ExperimentConfig
from marltui.learner.models.stacked import Blocks, regroup, repartitioned


class Trainable:
    def __init__(self, network: nn.Module, blocks: Blocks, experiment: ExperimentConfig) -> None:
        self.network = network
        self.blocks = blocks
        self._experiment = experiment
        self.lr = torch.tensor(experiment.lr, device=self.weights[0].device)
        self.optimizer = self._new_optimizer()

    @property
    def weights(self) -> list[nn.Parameter]:
        return list(self.network.parameters())

    @property
    def n_parameters(self) -> int:
        return sum(weight.numel() for weight in self.weights)

    def step(self) -> Tensor:
        """Clip, apply and clear the gradients. Returns their norm before clipping."""
        weights = self.weights
        norm = get_total_norm([weight.grad for weight in weights if weight.grad is not None])
        if (limit := self._experiment.clip_grad_val) is not None:
            if self._experiment.clip_grad_norm:
                clip_grads_with_norm_(weights, limit, norm)
            else:
                clip_grad_value_(weights, limit)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

    def repartitioned(self, blocks: Blocks) -> Self:
        """A copy under another partition, whose optimizer moments follow the weights."""
        moved = copy.copy(self)
        moved.network = repartitioned(self.network, blocks)
        moved.blocks = blocks
        moved.optimizer = moved._new_optimizer()
        for old, new in zip(self.weights, moved.weights, strict=True):
            for name, value in self.optimizer.state.get(old, {}).items():
                moment = value.clone() if name == "step" else regroup(value, self.blocks, blocks)
                moved.optimizer.state[new][name] = moment
        return moved

    def state_dict(self) -> dict[str, Any]:
        names = [name for name, _ in self.network.named_parameters()]
        moments = self.optimizer.state_dict()["state"]
        return {
            "weights": dict(self.network.state_dict()),
            "optimizer": {names[index]: state for index, state in moments.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The optimizer's settings stay those of the config, so that a resume can change them."""
        self.network.load_state_dict(state["weights"])
        names = [name for name, _ in self.network.named_parameters()]
        moments = {names.index(name): moment for name, moment in state["optimizer"].items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.optimizer.param_groups[0]["lr"] = self.lr  # loading made a copy of it

    def _new_optimizer(self) -> torch.optim.Adam:
        options = {"fused": True, "eps": self._experiment.adam_eps}
        options |= self._experiment.adam_extra_kwargs
        return torch.optim.Adam(self.weights, lr=self.lr, **options)  # type: ignore[arg-type]
