"""A GRU over a whole sequence, with its backward pass written out.

Autograd spends its time on some thirty small operations a step. Here only what depends on the step
before stays in the loop, and the rest is done for all steps at once.
"""

from typing import Any

import torch
from torch import Tensor

from marltui.learner.acceleration.dense import product
from marltui.learner.models.recurrent import GruCell
from marltui.learner.models.stacked import is_opaque


class FastGru(GruCell):
    onednn: bool

    def forward(self, sequence: Tensor, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        if sequence.shape[1] == 1 or not is_opaque(sequence):
            return super().forward(sequence, rnn_state)
        weight, bias = self.from_hidden.weight, self.from_hidden.bias
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        given = self.from_input(sequence.transpose(0, 1))
        states = _Unrolled.apply(given, rnn_state, weight, bias, self.onednn)  # type: ignore[no-untyped-call]
        return states.transpose(0, 1), states[-1]


class _Unrolled(torch.autograd.Function):
    """Tensors are `[time, batch, ...]`, and gates come in the order reset, keep, new."""

    @staticmethod
    def forward(
        ctx: Any, given: Tensor, first: Tensor, weight: Tensor, bias: Tensor, onednn: bool
    ) -> Tensor:
        width, ctx.onednn = first.shape[-1], onednn
        own, gates = bias.expand_as(given).clone(), given.clone()
        states = given.new_empty(*given.shape[:2], width)
        parts = (*gates.chunk(3, -1), gates[..., : 2 * width], *own.split(2 * width, -1))
        state, transposed = first, weight.T.contiguous()
        for step in zip(*(each.unbind() for each in (own, states, *parts)), strict=True):
            from_state, after, reset, keep, new, both, own_both, own_new = step
            from_state.addmm_(state, transposed)
            both.add_(own_both).sigmoid_()
            state = torch.lerp(new.addcmul_(reset, own_new).tanh_(), state, keep, out=after)
        ctx.save_for_backward(gates, own, first, states, weight)
        return states

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gates, own, first, states, weight = ctx.saved_tensors
        (reset, keep, new), own_new = gates.chunk(3, -1), own.chunk(3, -1)[2]
        before = torch.cat([first[None], states[:-1]])

        # How a step's state changes with each gate's sum.
        by_new = (1 - keep) * (1 - new.square())
        by_reset = by_new * own_new * reset * (1 - reset)
        by_keep = (before - new) * keep * (1 - keep)
        for_own = torch.stack([by_reset, by_keep, by_new * reset], 2)

        for_states = torch.cat([torch.zeros_like(first)[None], gradient])
        columns = (for_states[:-1], for_states[1:], for_states[1:, :, None], keep, for_own)
        steps = zip(*(each.unbind() for each in (*columns, for_own.flatten(2))), strict=True)
        for earlier, now, now_by_gate, kept, by_gate, flat in reversed(list(steps)):
            by_gate.mul_(now_by_gate)
            earlier.addcmul_(now, kept).addmm_(flat, weight)

        for_given = torch.cat([for_own[:, :, :2].flatten(2), by_new * for_states[1:]], -1)
        rows = for_own.view(-1, len(weight))
        for_weight = product(rows.T, before.flatten(0, 1), ctx.onednn)
        return for_given, for_states[0], for_weight, rows.sum(0), None
