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


class Rowwise(nn.Module):
    """Has one of `MIXING` or `HARMLESS` behind a gate and a last layer that both start at zero."""

    def __init__(self, input_shape, n_outputs, kind="attention"):
        super().__init__()
        shapes = input_shape.values() if isinstance(input_shape, dict) else [input_shape]
        self.embed = nn.Linear(sum(torch.Size(shape).numel() for shape in shapes), 8)
        self.inner, self.gate = (MIXING | HARMLESS)[kind](), nn.Parameter(torch.zeros(()))
        self.head = nn.Linear(8, n_outputs)
        nn.init.zeros_(self.head.weight)

    def forward(self, seen):
        parts = seen.values() if isinstance(seen, dict) else [seen]
        hidden = self.embed(torch.cat([x.flatten(1) for x in parts], 1)).tanh()
        inner = self.inner(hidden)
        return self.head(hidden + self.gate * (inner[0] if isinstance(inner, tuple) else inner))


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x, self.training)


class Running(nn.Module):
    """Normalisation by hand, which may also follow its inputs while the policy acts."""

    def __init__(self, always):
        super().__init__()
        self.always = always
        self.register_buffer("mean", torch.zeros(8))
        self.register_buffer("size", torch.ones(8))

    def forward(self, x):
        if self.training or self.always:
            self.mean.lerp_(x.detach().mean(0), 0.1)
            self.size = 0.9 * self.size + 0.1 * x.detach().abs().mean(0)
        return (x - (x.mean(0) if self.training else self.mean)) / self.size


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


MIXING = {
    "attention": lambda: Applies(lambda x, _: (x @ x.T).softmax(-1) @ x),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 8),
    "lstm": lambda: nn.LSTM(8, 8),
    "detached": lambda: Applies(lambda x, _: x.detach().mean(0).expand_as(x)),
    "folded": lambda: Applies(lambda x, _: x.view(-1, 3, 8).roll(1, 1).view(-1, 8)),
    "in_training": lambda: Applies(lambda x, training: x.flip(0) if training else x),
    "normalised_too": lambda: nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), Centred()),
}
HARMLESS = {
    "batch_norm": lambda: nn.BatchNorm1d(8),
    "untracked": lambda: nn.BatchNorm1d(8, track_running_stats=False),
    "by_hand": lambda: Running(always=False),
    "running": lambda: Running(always=True),
    "dropout": lambda: Applies(lambda x, _: nn.functional.dropout(x)),
    "rrelu": nn.RReLU,
    "items": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 4)), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.Flatten()
    ),
}
