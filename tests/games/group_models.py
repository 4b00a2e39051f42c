import torch
from torch import nn


class Remembering(nn.Module):
    """It takes any inputs, and sums over all agents without a look at who is alive."""

    sees_group, memory_size = True, 6

    def __init__(self, input_shape, n_outputs):
        super().__init__()
        shapes = input_shape.values() if isinstance(input_shape, dict) else [input_shape]
        size = sum(torch.Size(shape).numel() for shape in shapes)
        self.cell, self.head = nn.Linear(size + 12, 6), nn.Linear(12, n_outputs)

    def forward(self, inputs, alive, memory):
        each = inputs.values() if isinstance(inputs, dict) else [inputs]
        seen = [x.flatten(2) for x in each]
        heard = memory.sum(1, keepdim=True).expand_as(memory)
        memory = self.cell(torch.cat([*seen, memory, heard], -1)).tanh()
        return self.head(torch.cat([memory, memory.mean(1, True).expand_as(memory)], -1)), memory


class AcrossTheBatch(nn.Module):
    sees_group = True

    def __init__(self, input_shape, n_outputs, n_agents):
        super().__init__()
        self.head = nn.Linear(input_shape[0], n_outputs)

    def forward(self, observation):
        return self.head(observation + observation.mean(0))


class Pooled(AcrossTheBatch):
    def forward(self, observation):
        return self.head(observation.mean(1))
