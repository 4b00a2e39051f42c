"""A network with its optimizer and its target copy, which must change partition as one."""

import copy
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self

import torch
from torch import Tensor, nn

from marltui.config.schema import Config
from marltui.config.sections.experiment import ExperimentConfig
from marltui.learner.models.stacked import Blocks, ModuleT, regroup, repartitioned
from marltui.learner.optim.block_adam import BLOCK_STEPS, BlockAdam
from marltui.learner.tensors import map_tensors
from marltui.learner.torch_private import (
    lerp_each,
    make_capturable,
    multiply_each,
    norms_of,
    skip_next_step_if,
    torch_is_known,
)


class Trainable(Generic[ModuleT]):
    """A `Trainable` stays the same object when sharing is switched, and its `network` doesn't."""

    optimizer: torch.optim.Adam
    _by_block: BlockAdam | None

    def __init__(
        self, network: ModuleT, blocks: Blocks, experiment: ExperimentConfig, delayed: bool = False
    ) -> None:
        self.network = network
        self.target = copy.deepcopy(network).requires_grad_(False).eval() if delayed else network
        """What values are bootstrapped from: a delayed copy, or the network itself."""
        self.blocks, self._lr_scale, self._lr_decay = blocks, 1.0, 1.0
        self._own_lr: float | None = None
        self._experiment = experiment
        device = next(network.parameters()).device
        self.lr = torch.tensor(experiment.lr, device=device)
        self._limit = torch.tensor(experiment.clip_grad_val or math.inf, device=device)
        self._attach_optimizer()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    @property
    def n_parameters(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

    @property
    def n_bytes(self) -> int:
        """Weights, gradients, Adam's two moments, and the target."""
        copies = 4 if self.target is self.network else 5
        return copies * sum(weight.nbytes for weight in self.network.parameters())

    @property
    def layout(self) -> Hashable:
        """Differs once a step would take other tensors, or do other things with them."""
        return self._tensors, self._experiment.clip_grad_norm

    def configure(self, config: Config) -> None:
        self._experiment = experiment = config.experiment
        self.set_lr(self._own_lr)
        self._limit.fill_(experiment.clip_grad_val or math.inf)

    def scale_lr(self, factor: float) -> None:
        """From now on, the learning rate is the group's times this factor."""
        self._lr_scale = factor
        self.set_lr(self._own_lr)

    def set_lr(self, lr: float | None) -> None:
        """In place of the group's. None goes back to that."""
        self._own_lr = lr
        self.lr.fill_((self._experiment.lr if lr is None else lr) * self._lr_scale * self._lr_decay)

    def decay_lr(self, frames: int) -> float:
        """Returns the share of its rate that is left after so many frames.

        That doesn't depend on the run's length, so a run that is made longer goes on as one that
        was launched so.
        """
        start = self._experiment.lr_decay_start
        if (share := math.sqrt(start / max(frames, start)) if start else 1.0) != self._lr_decay:
            self._lr_decay = share
            self.set_lr(self._own_lr)
        return share

    def gradient_norms(self) -> Tensor:
        gradients = [w.new_zeros(()) if w.grad is None else w.grad for w in self.weights]
        return norms_of(gradients)

    def step(self, norms: Tensor, skipped: Tensor, agents: Sequence[int] | None = None) -> None:
        """Clip, apply and clear the gradients, whose norms these are. `agents` limits whose."""
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        if not self._experiment.clip_grad_norm:
            for gradient in gradients:
                gradient.clamp_(-self._limit, self._limit)
        elif gradients:
            multiply_each(gradients, (self._limit / (norms.norm() + 1e-6)).clamp_max(1))
        for optimizer in self._optimizers_for(agents):
            if optimizer.defaults["fused"]:
                skip_next_step_if(optimizer, skipped)
            if optimizer.defaults["fused"] or not skipped:
                optimizer.step()
            optimizer.zero_grad()
        self.optimizer.zero_grad()

    def checksum(self) -> Tensor:
        """It is finite only if all weights and moments are, and costs no copy."""
        return norms_of(self._floats()).sum()

    def is_finite(self) -> bool:
        return all(x.isfinite().all() for x in self._floats())

    def _floats(self) -> list[Tensor]:
        moments = [x for state in self.optimizer.state.values() for x in state.values()]
        tensors = (*self.weights, *self.buffers, *moments)
        # An unfused Adam counts its steps on the host.
        return [x.detach() for x in tensors if x.is_floating_point() and x.device == self.lr.device]

    @contextmanager
    def without_gradients(self) -> Iterator[ModuleT]:
        """The network, for a loss whose gradient passes through it but must not train it."""
        training = [weight for weight in self.weights if weight.requires_grad]
        for weight in training:
            weight.requires_grad_(False)
        try:
            yield self.network
        finally:
            for weight in training:
                weight.requires_grad_(True)

    @torch.no_grad()
    def move_target(self, fraction: float) -> None:
        if self.target is not self.network:
            lerp_each(*self._delayed_and_current, fraction)
            for delayed, current in zip(self._delayed_buffers, self.buffers, strict=True):
                delayed.copy_(current)

    def repartitioned(self, blocks: Blocks, sources: Blocks | None = None) -> Self:
        """A copy under another partition, whose target and optimizer moments follow the weights."""
        moved = copy.copy(self)
        moved.network, moved.blocks = repartitioned(self.network, blocks, sources), blocks
        is_delayed = self.target is not self.network
        moved.target = repartitioned(self.target, blocks, sources) if is_delayed else moved.network
        moved._attach_optimizer()
        for old, new in zip(self.weights, moved.weights, strict=True):
            for name, value in self.optimizer.state.get(old, {}).items():
                moment = (
                    value.clone()
                    if name == "step"
                    else regroup(value, sources or self.blocks, blocks)
                )
                moved.optimizer.state[new][name] = moment
        return moved

    def become(self, other: Self) -> None:
        vars(self).update(vars(other))

    def state_dict(self) -> dict[str, Any]:
        moments = self.optimizer.state_dict()["state"]
        return {
            "blocks": self.blocks,
            "weights": dict(self.network.state_dict()),
            "target": {} if self.target is self.network else dict(self.target.state_dict()),
            "optimizer": {self.names[index]: state for index, state in moments.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The optimizer's settings stay those of the config, so that a resume can change them."""
        if state["blocks"] != self.blocks:
            self.become(self.repartitioned(state["blocks"]))
        self.network.load_state_dict(state["weights"])
        if self.target is not self.network:
            self.target.load_state_dict(state["target"])
        stored = map_tensors(torch.clone, state["optimizer"])
        moments = {self.names.index(name): moment for name, moment in stored.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.optimizer.param_groups[0]["lr"] = self.lr  # loading made a copy of it
        self._tensors, self._by_block = object(), None

    def _optimizers_for(self, agents: Sequence[int] | None) -> list[torch.optim.Adam]:
        if self._by_block is None:
            n_blocks = max(self.blocks) + 1
            stacked = n_blocks > 1 and all(x.shape[:1] == (n_blocks,) for x in self.weights)
            counts_by_block = BLOCK_STEPS in self.optimizer.state.get(self.weights[0], ())
            if not (counts_by_block or (agents is not None and stacked)):
                return [self.optimizer]
            self._by_block = BlockAdam(self.optimizer, self._new_optimizer)
        blocks = self.blocks if agents is None else [self.blocks[agent] for agent in agents]
        return [self._by_block.of(block) for block in sorted(set(blocks))]

    def _attach_optimizer(self) -> None:
        trained = {name: w for name, w in self.network.named_parameters() if w.requires_grad}
        self.names: list[str] = list(trained)
        self.weights: list[nn.Parameter] = list(trained.values())
        self.buffers: list[Tensor] = list(self.network.buffers())
        self._delayed_buffers = list(self.target.buffers())
        self._delayed_and_current: tuple[list[Tensor], list[Tensor]]
        self._delayed_and_current = [*self.target.parameters()], [*self.network.parameters()]
        self._tensors = object()
        self.optimizer = self._new_optimizer(self.weights)
        self._by_block = None

    def _new_optimizer(self, weights: Sequence[Tensor]) -> torch.optim.Adam:
        extra = self._experiment.adam_extra_kwargs
        # Skipping a step within the fused kernel isn't part of torch's public interface.
        fused = torch_is_known() and not extra.get("differentiable")
        options: dict[str, Any] = {"eps": self._experiment.adam_eps, "fused": fused} | extra
        options["foreach"] = False  # it changes only the speed, and takes no tensor as its rate
        optimizer = torch.optim.Adam(weights, **options)
        optimizer.param_groups[0]["lr"] = self.lr
        if self.lr.is_cuda and options["fused"]:
            make_capturable(optimizer)
        return optimizer
