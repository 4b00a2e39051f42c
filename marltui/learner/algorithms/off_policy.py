"""What DDPG, SAC and Q-learning have in common: replay, target networks and exploration."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Decision, Experience, Rows, empty_rows
from marltui.learner.data.replay import Replay, Sample
from marltui.learner.envs.grouped import View
from marltui.learner.tensors import Tensors, masked_mean, send, take


class Transitions(NamedTuple):
    """Tensors are `[batch, time, agents, ...]`."""

    now: Rows
    ahead: View
    """Ends with the view after each step. A recurrent model also gets the first, to start from."""
    importance: Tensor

    @classmethod
    def of(cls, sample: Sample, recurrent: bool) -> "Transitions":
        ahead = (
            sample.rows.view if recurrent else take(sample.rows.view, (slice(None), slice(1, None)))
        )
        now = take(sample.rows, (slice(None), slice(-1)))
        return cls(now, ahead, sample.importance[:, None, None])

    def after(self, values_ahead: Tensor) -> Tensor:
        """Of values on `ahead`, those after each step."""
        return values_ahead[:, -self.now.reward.shape[1] :]

    def mean(self, losses: Tensor) -> Tensor:
        return masked_mean(losses * self.importance, self.now.live)


class OffPolicy(Algorithm):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.replay = Replay(self.experiment, setup.storage, setup.total_frames)
        self.frames = self.updates = 0
        self.exploration = torch.zeros((), device=self.device)
        """ε for Q-learning, and the noise's σ for DDPG."""
        self._first_third = setup.total_frames / 3  # as launched: a longer run doesn't explore anew

    @abstractmethod
    def losses(self, batch: Transitions) -> tuple[Tensors, Tensor]:
        """The loss terms, and the temporal-difference errors that become priorities."""

    @property
    def replay_bytes(self) -> int:
        return self.replay.n_bytes

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        first, last = self.experiment.exploration_eps_init, self.experiment.exploration_eps_end
        span = self.experiment.exploration_anneal_frames or self._first_third
        self.exploration.fill_(first + (last - first) * min(self.frames / span, 1))
        decision, rnn_state = super().act(view, rnn_state, acting)
        if acting == "explore" and self.frames < self.experiment.off_policy_init_random_frames:
            decision.action.update(self.actions.random(view.action_mask))
        return decision, rnn_state

    def target(self, batch: Transitions, values_ahead: Tensor) -> Tensor:
        """r + γ V(s'), with no V after a termination."""
        future = batch.after(values_ahead).where(~batch.now.terminated, 0)
        return batch.now.reward + self.experiment.gamma * future

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        self.replay.add(experience.rows)
        self.frames += experience.grid.numel()

    def forget(self, agents: list[int]) -> None:
        super().forget(agents)
        self.replay.forget(agents)

    def learn(self, experience: Experience) -> Iterator[None]:
        experiment, recurrent = self.experiment, self.recurrent
        length = experiment.off_policy_sequence_length if recurrent else 1
        n_samples = math.ceil(experiment.off_policy_train_batch_size / length)

        def gather(starts: Tensor, importance: Tensor) -> Transitions:
            sample = self.replay.sample_at(starts, importance, length)
            return Transitions.of(send(sample, self.device), recurrent)

        for _ in range(experiment.off_policy_n_optimizer_steps):
            yield
            starts, importance = self.replay.draw(n_samples)
            readings = self.minimise(partial(gather, starts, importance), self._noted_losses)
            self.replay.prioritise(starts, (errors for errors, _ in readings["td_error"]))
            self._move_targets()

    def _noted_losses(self, batch: Transitions) -> Tensors:
        losses, errors = self.losses(batch)
        self.gauges.note(batch.now.live, td_error=errors.abs().where(batch.now.live, 0))
        return losses

    def state_dict(self) -> dict[str, Any]:
        replay = (
            None if self.experiment.exclude_buffer_from_checkpoint else self.replay.state_dict()
        )
        return super().state_dict() | {
            "frames": self.frames,
            "updates": self.updates,
            "first_third": self._first_third,
            "replay": replay,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.frames, self.updates = state["frames"], state["updates"]
        self._first_third = state["first_third"]
        self.replay = Replay(self.experiment, self._setup.storage, self._setup.total_frames)
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"], like=empty_rows(self.spec))

    @torch.no_grad()
    def _move_targets(self) -> None:
        self.updates += 1
        soft = self.experiment.soft_target_update
        if soft or self.updates % self.experiment.hard_target_update_frequency == 0:
            for module in self.modules.values():
                module.move_target(self.experiment.polyak_tau if soft else 1.0)
