import torch
from torch import nn


class Unusual(nn.Module):
    """Has running statistics, a branch on its data, and tied weights."""

    def __init__(self, input_shapes, n_outputs):
        super().__init__()
        width = sum(torch.Size(shape).numel() for shape in input_shapes.values())
        self.first, self.norm = nn.Linear(width, 8, bias=False), nn.BatchNorm1d(8)
        self.there, self.back, self.last = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, n_outputs)
        self.back.weight = self.there.weight

    def forward(self, inputs):
        hidden = self.norm(self.first(torch.cat([x.flatten(1) for x in inputs.values()], 1)))
        assert not hidden.isnan().any()
        return self.last(self.back(self.there(hidden).tanh()).tanh())


class WrongShape(nn.Linear):
    def __init__(self, input_shape, n_outputs):
        super().__init__(input_shape[0], n_outputs + 1)


class Faulty(nn.Module):
    """Goes wrong in its first `times` updates after the first, or for a batch above `room`."""

    def __init__(self, input_shape, n_outputs, fault=None, times=1, room=10**9):
        super().__init__()
        self.encoder, self.head = nn.Linear(input_shape[0], 8), nn.Linear(8, n_outputs)
        self.fault, self.times, self.room, self.updates = fault, times, room, 0
        if fault == "outputs":
            self.register_buffer("mean", torch.zeros(()))

    def forward(self, observation):
        if len(observation) > self.room and not observation.is_meta:
            raise torch.OutOfMemoryError("CUDA out of memory")
        hidden = self.encoder(observation).tanh()
        self.updates += torch.is_grad_enabled() and not observation.is_meta
        if torch.is_grad_enabled() and 1 < self.updates <= 1 + self.times:
            if self.fault == "outputs":
                hidden = hidden / 0
                self.mean.copy_(hidden.detach().mean())
            if self.fault == "gradient":  # the root of 0 is finite, and its slope isn't
                hidden = hidden + (hidden * observation[:, :1]).abs().sqrt()
        return self.head(hidden)


class Careless(nn.Module):
    """A detached encoder, a layer in a plain list, a frozen one, and ReLUs that are never on."""

    def __init__(self, input_shape, n_outputs):
        super().__init__()
        self.encoder, self.frozen = nn.Linear(input_shape[0], 4), nn.Linear(4, 4)
        self.extra, self.dying, self.head = (
            [nn.Linear(4, 4)],
            nn.Linear(4, 4),
            nn.Linear(4, n_outputs),
        )
        self.frozen.requires_grad_(False)
        nn.init.constant_(self.encoder.bias, 50)
        nn.init.constant_(self.dying.bias, -50)
        self.dying.bias.data[0] = 50

    def forward(self, observation):
        hidden = self.extra[0](self.frozen(self.encoder(observation).tanh().detach()))
        return self.head(torch.relu(self.dying(hidden)) / 50)
