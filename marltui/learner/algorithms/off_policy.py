"""What DDPG, SAC and Q-learning have in common: replay, target networks and exploration."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.errors import UsageError
from marltui.learner.algorithms.base import Setup
from marltui.learner.algorithms.exploring import Exploring
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Counts, Decision, Experience, Rows
from marltui.learner.data.replay import Replay, Sample
from marltui.learner.envs.grouped import View
from marltui.learner.optim.updates import Gather
from marltui.learner.tensors import Tensors, masked_mean, send, take


class Onward(NamedTuple):
    """A sample's steps, and those after them that a target of several steps takes in."""

    action: Tensors
    reward: Tensor
    terminated: Tensor
    live: Tensor


class Transitions(NamedTuple):
    """Tensors are `[batch, time, agents, ...]`."""

    now: Rows
    live: Tensor
    """Where a loss counts."""
    ahead: View
    """The views after `onward`'s steps. A recurrent model also gets the first, to start from."""
    importance: Tensor
    onward: Onward

    @classmethod
    def of(cls, sample: Sample, recurrent: bool, n_steps: int = 1) -> "Transitions":
        rows = sample.rows
        ahead = rows.view if recurrent else take(rows.view, (slice(None), slice(1, None)))
        now = take(rows, (slice(None), slice(-n_steps)))
        steps = Onward(rows.decision.action, rows.reward, rows.terminated, rows.live)
        onward = take(steps, (slice(None), slice(-1)))
        return cls(now, now.live, ahead, sample.importance[:, None, None], onward)

    def after(self, values_ahead: Tensor) -> Tensor:
        """Of values on `ahead`, those after each step of `now`."""
        return self.after_onward(values_ahead)[:, : self.live.shape[1]]

    def after_onward(self, values_ahead: Tensor) -> Tensor:
        return values_ahead[:, -self.onward.live.shape[1] :]

    def mean(self, losses: Tensor) -> Tensor:
        return masked_mean(losses * self.importance, self.live)


class OffPolicy(Exploring):
    on_policy = False
    replay: Replay

    def __init__(self, setup: Setup) -> None:
        self.replay = Replay(setup.config.experiment, setup.storage, setup.total_frames)
        super().__init__(setup)

    def target(self, batch: Transitions, values_ahead: Tensor) -> Tensor:
        """r + γ V(s'), with no V after a termination. Over several steps, if the config says so."""
        return self.returns(batch.onward, batch.after_onward(values_ahead))

    def returns(self, steps: Onward, values_after: Tensor) -> Tensor:
        """The λ-return, cut off after n steps or at the trajectory's end.

        TorchRL's estimate runs to the end of the window, so n would differ from step to step.
        """
        gamma, lmbda = self.gamma, self.experiment.off_policy_lambda
        returns = steps.reward + gamma * values_after.where(~steps.terminated, 0)
        for _ in range(self.experiment.off_policy_n_steps - 1):
            now, later = slice(returns.shape[1] - 1), slice(1, returns.shape[1])
            future = torch.lerp(values_after[:, now], returns[:, later], lmbda)
            future = future.where(steps.live[:, later], values_after[:, now])
            returns = steps.reward[:, now] + gamma * future.where(~steps.terminated[:, now], 0)
        return returns

    def replayed(self, batch: Transitions, view: View) -> Tensors | None:
        """The actions taken in `batch.now.view` or `batch.ahead`, for a critic to remember.

        A last view that has no step gets the action before, which nothing comes after to recall.
        """
        if not self.recurrent:
            return None
        times = torch.arange(view.alive.shape[1], device=self.device)
        times = times.clamp_max(batch.onward.live.shape[1] - 1)
        return take(batch.onward.action, (slice(None), times))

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
        decision, rnn_state = super().act(view, rnn_state, acting)
        if acting == "explore" and self.warming_up:
            decision.action.update(self.actions.random(view.action_mask))
        return decision, rnn_state

    def observe(self, experience: Experience) -> None:
        steps, trajectories, _ = Counts.of(experience.rows)
        # This comes first, since it may be tried again on a full disk.
        self.replay.add(take(experience.rows, slice(steps + trajectories)))
        super().observe(experience)

    def forget(self, agents: list[int]) -> None:
        super().forget(agents)
        self.replay.forget(agents)

    def learn(self, experience: Experience) -> None:
        experiment = self.experiment
        length = experiment.off_policy_sequence_length if self.recurrent else 1
        n_samples = math.ceil(experiment.off_policy_train_batch_size / length)
        gather = partial(self._transitions, length, self.recurrent)
        phases, source = self.phases(), None
        if self.replay.storage == self.device and self.peers.can_be_captured(self.device):
            source = (
                self.replay.place,
                length,
                experiment.off_policy_n_steps,
                experiment.off_policy_burn_in,
            )
        for _ in range(experiment.off_policy_n_optimizer_steps):
            starts, importance = self.replay.draw(n_samples)
            readings = self._update(Gather(gather, (starts, importance), source), phases)
            if "td_error" in readings:
                self.replay.prioritise(starts, (errors for errors, _ in readings["td_error"]))
        if experiment.off_policy_use_prioritized_replay_buffer and "td_error" not in self.gauges:
            raise UsageError(f"For prioritized replay, {type(self).__name__} has to call log_q().")

    def _transitions(
        self, length: int, recurrent: bool, starts: Tensor, importance: Tensor
    ) -> Transitions:
        n_steps = self.experiment.off_policy_n_steps
        if burn_in := self.experiment.off_policy_burn_in * recurrent:
            earlier = self.replay.steps_before(starts, burn_in)
            starts, length = starts - earlier, length + burn_in
        rows, importance = send(
            self.replay.sample_at(starts, importance, length + n_steps - 1), self.device
        )
        batch = Transitions.of(Sample(self.rewards(rows), importance), recurrent, n_steps)
        if self.peers.with_actions:
            batch = batch._replace(ahead=self._with_others_actions(batch.ahead, rows.view))
        if burn_in:
            burnt = torch.arange(length, device=self.device) < send(earlier, self.device)[:, None]
            batch = batch._replace(live=batch.live & ~burnt[..., None])
        return batch

    def _with_others_actions(self, ahead: View, window: View) -> View:
        """A recurrent peer has to start from the window's first step, which has its memory."""
        remembers = any(peer.rnn_state_size for peer in self.peers.acting)
        others = self.peers.choosing_anew(window if remembers else ahead)
        last = slice(-ahead.alive.shape[1], None)
        return ahead._replace(others=take(others, (slice(None), last)))

    def state_dict(self) -> dict[str, Any]:
        replay = (
            None if self.experiment.exclude_buffer_from_checkpoint else self.replay.state_dict()
        )
        return super().state_dict() | {"replay": replay}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.replay = Replay(self.experiment, self.replay.storage, self._setup.total_frames)
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"], like=self._empty_rows())
            self.replay.edits += state["replay"].get("is_edited", False)
