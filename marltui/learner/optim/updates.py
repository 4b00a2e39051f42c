"""One optimizer step of a group: in pieces if memory is short, and skipped if it isn't finite.

Whether to skip is decided on the device. What happened is read from the log, after the iteration.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from marltui.errors import MarltuiError, UsageError
from marltui.learner.models.network import Network
from marltui.learner.optim.gauges import Gauges, Notes, Readings
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import NestT, Tensors, directly, leaves, map_tensors, take
from marltui.learner.user_code import name_of

ResultT = TypeVar("ResultT")
# A larger batch takes long enough to train on that gathering outside a capture hardly counts.
MOST_BYTES_IN_PLACE = 4 * 2**20


class Gather(NamedTuple):
    """Gives a minibatch, a nest of tensors with the samples in front. The log needn't hold that."""

    function: Callable[..., Any]
    indices: tuple[Tensor, ...]
    source: Hashable = None
    """Stands for what the function reads, if that stays in place, so that a capture can gather."""

    def __call__(self) -> Any:
        return self.function(*self.indices)


class Objective(NamedTuple):
    gather: Gather
    losses: Sequence[Callable[[Any], Tensors]]
    """Each gives some of the terms."""
    counted: Callable[[Any], Tensor]
    """The mask over which the loss terms are means."""
    modules: tuple[str, ...]
    agents: tuple[int, ...] | None = None
    identity: Hashable = None
    """With the modules and agents, it tells this step's captures from another's."""
    afterwards: Callable[[Any], Tensors] = lambda batch: {}
    """Follows the step, and gives any loss terms of its own."""

    def terms(self, batch: Any) -> Tensors:
        terms: Tensors = {}
        for losses in self.losses:
            if not isinstance(given := losses(batch), Mapping):
                raise UsageError(
                    f"{name_of(losses)} returned a {type(given).__name__}. It should return a dict "
                    "of loss terms by name."
                )
            for name, term in given.items():
                if not isinstance(term, Tensor) or term.ndim:
                    kind = f"shape {list(term.shape)}" if isinstance(term, Tensor) else repr(term)
                    raise UsageError(
                        f"The loss term {name!r} of {name_of(losses)} should be a tensor of one "
                        f"number, and not {kind}. batch.mean() gives one."
                    )
                if name in terms or not str(name).isidentifier():
                    raise UsageError(
                        f"{name_of(losses)} gives the loss term {name!r}. Each needs a name of its "
                        "own, in one word."
                    )
                terms[name] = term
        if not any(term.requires_grad for term in terms.values()):
            raise UsageError(
                f"No loss term of {name_of(self.losses[0])} depends on the modules that its phase "
                f"trains: {', '.join(self.modules)}."
            )
        return terms


class Report(NamedTuple):
    losses: Tensors
    norms: Tensors
    """By module, each weight's gradient norm before clipping."""
    outputs: Tensors
    """By module, a sum of each agent's outputs, which is finite only if they all are."""
    skipped: Tensor


class Update(NamedTuple):
    objective: Objective
    report: Report


class Updater:
    def __init__(self, group: str, modules: Mapping[str, Trainable[Any]], gauges: Gauges) -> None:
        self._group, self._modules, self._gauges = group, modules, gauges
        self._outputs: Tensors = {}
        self._tables: dict[str, Any] = {}
        self.log: list[Update] = []
        self.pieces = 1
        self.run_step = directly

    def in_place(self, table: NestT) -> tuple[NestT, Hashable]:
        """A small table in the tensors that the last of its kind had, and a `Gather`'s source."""
        given = leaves(table)
        is_small = (
            all(isinstance(x, Tensor) for x in given)
            and sum(x.nbytes for x in given) <= MOST_BYTES_IN_PLACE
        )
        if self.run_step is directly or not is_small:
            return table, None
        kind = repr(map_tensors(lambda x: (x.shape, x.dtype, x.device), table))
        if kind not in self._tables:
            self._tables[kind] = map_tensors(lambda x: x.new_empty(x.shape), table)
        map_tensors(lambda own, x: own.copy_(x.detach()), self._tables[kind], table)
        return self._tables[kind], kind

    def step(self, objective: Objective) -> Readings:
        """Returns what the losses noted on the gauges, piece by piece."""
        self._gauges.keep(self._gauges.take())  # from before the step
        gather = objective.gather
        kind = objective.identity, objective.modules, objective.agents, gather.source
        given = gather() if gather.source is None else gather.indices
        report, notes = self.run_step(partial(self._update, objective), given, kind)
        self.log.append(Update(objective, report))
        self._gauges.keep(notes)
        return notes.readings

    def _update(self, objective: Objective, given: Any, _kind: Hashable) -> tuple[Report, Notes]:
        batch = given if objective.gather.source is None else objective.gather.function(*given)
        self._outputs = {}
        restore = self.keep_buffers()
        losses = self.gradients(objective, batch, restore)
        norms = {name: self._modules[name].gradient_norms() for name in objective.modules}
        size = torch.cat(list(norms.values())).norm()
        skipped = ~torch.stack([*losses.values(), size]).isfinite().all()
        for name in objective.modules:
            self._modules[name].step(norms[name], skipped, objective.agents)
        restore(skipped)
        losses |= objective.afterwards(batch)
        return Report(losses, norms, self._outputs, skipped), self._gauges.take()

    def gradients(self, objective: Objective, batch: Any, restore: Callable[[], None]) -> Tensors:
        """Accumulate them in the weights. Returns the loss terms."""

        def backward(part: slice) -> Tensors:
            if self.pieces == 1:
                terms = objective.terms(batch)
            else:
                piece, total = take(batch, part), objective.counted(batch).sum().clamp_min(1)
                share = objective.counted(piece).sum() / total
                terms = {name: share * term for name, term in objective.terms(piece).items()}
            torch.stack(list(terms.values())).sum().backward()
            return {name: term.detach() for name, term in terms.items()}

        def start_over() -> None:
            self.clear_gradients()
            self._gauges.take()
            restore()

        self._gauges.take()
        with ExitStack() as stack:
            for name, module in self._modules.items():
                if name not in objective.modules:
                    stack.enter_context(module.without_gradients())
            first, *others = self.in_pieces(len(leaves(batch)[0]), backward, start_over)
        return {name: sum((each[name] for each in others), term) for name, term in first.items()}

    def in_pieces(
        self,
        n_samples: int,
        work: Callable[[slice], ResultT],
        start_over: Callable[[], None] = lambda: None,
    ) -> list[ResultT]:
        """Halves the pieces each time that the device runs out, and keeps to that size."""
        tried_again = False
        while True:
            size = math.ceil(n_samples / self.pieces)
            try:
                return [work(slice(at, at + size)) for at in range(0, n_samples, size)]
            except torch.OutOfMemoryError as error:
                if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                    raise  # a capture has a pool of its own, and says nothing of the minibatch
                if size == 1 and tried_again:
                    raise MarltuiError(
                        f"The GPU has no room to train group {self._group}, even on one sample at "
                        "a time. `marltui plan` shows what takes the memory."
                    ) from error
            # Out here, the traceback has let go of the failed pass's tensors.
            start_over()
            torch.cuda.empty_cache()
            self.pieces *= 2 if tried_again else 1  # at first, only the cache may have been full
            tried_again = True

    def clear_gradients(self) -> None:
        for module in self._modules.values():
            module.optimizer.zero_grad()

    def keep_buffers(self) -> Callable[..., None]:
        """Returns a way to put running statistics back, since a forward pass writes to them."""
        buffers = [buffer for module in self._modules.values() for buffer in module.buffers]
        before = [buffer.clone() for buffer in buffers]

        def restore(only_if: Tensor | None = None) -> None:
            for buffer, old in zip(buffers, before, strict=True):
                buffer.copy_(old if only_if is None else torch.where(only_if, old, buffer))

        return restore

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Around an iteration's updates."""
        self.log.clear()
        hooks = [
            network.register_forward_hook(partial(self._note_outputs, name))
            for name, module in self._modules.items()
            for network in module.network.modules()
            if isinstance(network, Network)
        ]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def _note_outputs(self, module: str, _network: Network, _inputs: Any, outputs: Tensor) -> None:
        total = outputs.detach().sum((0, 1, 3))
        self._outputs[module] = self._outputs[module] + total if module in self._outputs else total
