"""Agents that talk: each hears the mean of the messages of the others who are alive."""

import torch
from torch import nn


class Messages(nn.Module):
    sees_group = True

    def __init__(self, input_shape, n_outputs, width=64):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(input_shape[0], width), nn.Tanh())
        self.speaker = nn.Linear(width, width)
        self.head = nn.Sequential(
            nn.Linear(2 * width, width), nn.Tanh(), nn.Linear(width, n_outputs)
        )

    def forward(self, observation, alive):  # [batch, agents, features] and [batch, agents]
        own, speaks = self.encoder(observation), alive[..., None].float()
        said = self.speaker(own) * speaks
        n_others = (speaks.sum(1, keepdim=True) - speaks).clamp_min(1)
        heard = (said.sum(1, keepdim=True) - said) / n_others
        return self.head(torch.cat([own, heard], -1))
