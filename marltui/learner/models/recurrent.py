"""A GRU or an LSTM, then an MLP.

The cells are written out, since torch's fused ones can't take a slice of stacked weights on a GPU,
nor be batched over agents. A test pins them to torch's.
"""

import torch
from torch import Tensor, nn

from marltui.config.sections.models import RecurrentConfig
from marltui.learner.envs.spec import Shapes
from marltui.learner.models.mlp import make_mlp, n_features


class _Cell(nn.Module):
    n_gates: int
    n_states: int

    def __init__(self, n_inputs: int, width: int, bias: bool) -> None:
        super().__init__()
        self.from_input = nn.Linear(n_inputs, self.n_gates * width, bias)
        self.from_hidden = nn.Linear(width, self.n_gates * width, bias)
        for weight in self.parameters():
            nn.init.uniform_(weight, -(width**-0.5), width**-0.5)

    def forward(self, sequence: Tensor, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        state, outputs = rnn_state.chunk(self.n_states, -1), []
        for gates in self.from_input(sequence).unbind(1):
            state = self.advance(gates, *state)
            outputs.append(state[0])
        return torch.stack(outputs, 1), torch.cat(state, -1)

    def advance(self, gates: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError


class GruCell(_Cell):
    n_gates, n_states = 3, 1

    def advance(self, gates: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        (hidden,) = state
        reset, keep, new = gates.chunk(3, -1)
        own_reset, own_keep, own_new = self.from_hidden(hidden).chunk(3, -1)
        new = (new + (reset + own_reset).sigmoid() * own_new).tanh()
        return (new + (keep + own_keep).sigmoid() * (hidden - new),)


class LstmCell(_Cell):
    n_gates, n_states = 4, 2

    def advance(self, gates: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        hidden, cell = state
        admit, keep, new, emit = (gates + self.from_hidden(hidden)).chunk(4, -1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return emit.sigmoid() * cell.tanh(), cell


_CELLS: dict[str, type[_Cell]] = {"gru": GruCell, "lstm": LstmCell}


def rnn_state_size(config: RecurrentConfig) -> int:
    return config.n_layers * config.hidden_size * _CELLS[config.name].n_states


class Recurrent(nn.Module):
    def __init__(self, config: RecurrentConfig, shapes: Shapes, n_outputs: int) -> None:
        super().__init__()
        sizes = [n_features(shapes.values())] + [config.hidden_size] * (config.n_layers - 1)
        cell = _CELLS[config.name]
        self.core = nn.ModuleList(cell(size, config.hidden_size, config.bias) for size in sizes)
        self.dropout = nn.Dropout(config.dropout)
        self.head = make_mlp(config.head, config.hidden_size, n_outputs)

    def forward(self, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """From `[batch, time, features]` and an RNN state, to outputs and the state after them."""
        sequence, rnn_state = inputs
        rnn_states = list(rnn_state.chunk(len(self.core), -1))
        for depth, cell in enumerate(self.core):
            given = self.dropout(sequence) if depth else sequence
            sequence, rnn_states[depth] = cell(given, rnn_states[depth])
        outputs = self.head(sequence.flatten(0, 1)).unflatten(0, sequence.shape[:2])
        return outputs, torch.cat(rnn_states, -1)
