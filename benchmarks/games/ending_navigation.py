"""VMAS's navigation, with its time limit as a termination, which is how BenchMARL takes it."""

import torch
from vmas.scenarios import navigation

LIMIT = 100


class Scenario(navigation.Scenario):
    def make_world(self, batch_dim, device, **options):
        self.steps = torch.zeros(batch_dim, device=device)
        return super().make_world(batch_dim, device, **options)

    def reset_world_at(self, env_index=None):
        self.steps[slice(None) if env_index is None else env_index] = 0
        super().reset_world_at(env_index)

    def post_step(self):
        self.steps += 1

    def done(self):
        return super().done() | (self.steps >= LIMIT)
