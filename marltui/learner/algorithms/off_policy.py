"""What DDPG, SAC and Q-learning have in common: replay, target networks and exploration."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Decision, Experience, Rows, empty_rows
from marltui.learner.data.replay import Replay, Sample
from marltui.learner.envs.grouped import View
from marltui.learner.tensors import masked_mean, send, take


class Transitions(NamedTuple):
    """Tensors are `[batch, time, agents, ...]`."""

    now: Rows
    live: Tensor
    """Where a loss counts."""
    ahead: View
    """Ends with the view after each step. A recurrent model also gets the first, to start from."""
    importance: Tensor

    @classmethod
    def of(cls, sample: Sample, recurrent: bool) -> "Transitions":
        ahead = (
            sample.rows.view if recurrent else take(sample.rows.view, (slice(None), slice(1, None)))
        )
        now = take(sample.rows, (slice(None), slice(-1)))
        return cls(now, now.live, ahead, sample.importance[:, None, None])

    def after(self, values_ahead: Tensor) -> Tensor:
        """Of values on `ahead`, those after each step."""
        return values_ahead[:, -self.now.reward.shape[1] :]

    def mean(self, losses: Tensor) -> Tensor:
        return masked_mean(losses * self.importance, self.live)


class OffPolicy(Algorithm):
    on_policy = False
    replay: Replay

    def __init__(self, setup: Setup) -> None:
        self.replay = Replay(setup.config.experiment, setup.storage, setup.total_frames)
        self.frames = 0
        self.exploration = torch.zeros((), device=setup.device)
        """ε for Q-learning, and the noise's σ for DDPG."""
        self._first_third = setup.total_frames / 3  # as launched: a longer run doesn't explore anew
        super().__init__(setup)

    def target(self, batch: Transitions, values_ahead: Tensor) -> Tensor:
        """r + γ V(s'), with no V after a termination."""
        future = batch.after(values_ahead).where(~batch.now.terminated, 0)
        return batch.now.reward + self.experiment.gamma * future

    def log_q(
        self, batch: Transitions, q: Tensor, target: Tensor, by_agent: Tensor | None = None
    ) -> None:
        """For the charts, the doctor and replay's priorities. `q` may have copies in front.

        If it is the team's, with an agent dimension of 1, `by_agent` has each agent's own.
        """
        errors, live = (q - target).detach().abs(), batch.live
        if q.ndim > target.ndim:
            q, errors = q.detach().amin(0), errors.amax(0)
        own = q.expand_as(live) if by_agent is None else by_agent
        self.gauges.note(live, q_value=own, td_error=errors.where(live, 0))
        counted = live if target.shape == live.shape else live.any(-1, keepdim=True)
        self.gauges.note(counted, q_target=target)

    @property
    def warming_up(self) -> bool:
        return self.frames < self.experiment.off_policy_init_random_frames

    def act(self, view: View, rnn_state: Tensor, acting: Acting) -> tuple[Decision, Tensor]:
        first, last = self.experiment.exploration_eps_init, self.experiment.exploration_eps_end
        span = self.experiment.exploration_anneal_frames or self._first_third
        self.exploration.fill_(first + (last - first) * min(self.frames / span, 1))
        decision, rnn_state = super().act(view, rnn_state, acting)
        if acting == "explore" and self.warming_up:
            decision.action.update(self.actions.random(view.action_mask))
        return decision, rnn_state

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        self.replay.add(experience.rows)
        self.frames += experience.grid.numel()

    def forget(self, agents: list[int]) -> None:
        super().forget(agents)
        self.replay.forget(agents)

    def learn(self, experience: Experience) -> None:
        experiment, recurrent = self.experiment, self.recurrent
        length = experiment.off_policy_sequence_length if recurrent else 1
        n_samples = math.ceil(experiment.off_policy_train_batch_size / length)

        def gather(starts: Tensor, importance: Tensor) -> Transitions:
            sample = self.replay.sample_at(starts, importance, length)
            return Transitions.of(send(sample, self.device), recurrent)

        phases = self.phases()
        for _ in range(experiment.off_policy_n_optimizer_steps):
            starts, importance = self.replay.draw(n_samples)
            readings = self._update(partial(gather, starts, importance), phases)
            if "td_error" in readings:
                self.replay.prioritise(starts, (errors for errors, _ in readings["td_error"]))
        if experiment.off_policy_use_prioritized_replay_buffer and "td_error" not in self.gauges:
            raise UsageError(f"For prioritized replay, {type(self).__name__} has to call log_q().")

    def state_dict(self) -> dict[str, Any]:
        replay = (
            None if self.experiment.exclude_buffer_from_checkpoint else self.replay.state_dict()
        )
        return super().state_dict() | {
            "frames": self.frames,
            "first_third": self._first_third,
            "replay": replay,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.frames, self._first_third = state["frames"], state["first_third"]
        self.replay = Replay(self.experiment, self._setup.storage, self._setup.total_frames)
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"], like=empty_rows(self.spec))
