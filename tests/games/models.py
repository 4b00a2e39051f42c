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
