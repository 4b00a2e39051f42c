"""Training itself, with no knowledge of run folders or commands."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from marltui.config.schema import Config
from marltui.config.sharing import Sharing, SharingSetting, sharing_by_group
from marltui.config.tasks import TaskConfig
from marltui.errors import MarltuiError
from marltui.learner.acceleration.install import accelerate, make_collector
from marltui.learner.algorithms.factory import make_groups
from marltui.learner.callbacks import CallbackError, Callbacks
from marltui.learner.data.collection import Batch, Carried
from marltui.learner.data.episodes import episode_metrics, spread_metrics
from marltui.learner.data.evaluation import evaluate, seed_at
from marltui.learner.data.experience import Rows
from marltui.learner.data.replay import Replay
from marltui.learner.envs.auditing import Auditing
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import GroupedEnv, Lineage, View
from marltui.learner.envs.succession import fit_for
from marltui.learner.machine import gpus_of, memory_metrics, place
from marltui.learner.memory.forecaster import Forecaster, held_now, require_room_for_weights
from marltui.learner.opponents.lineup import Lineup
from marltui.learner.opponents.rivalry import Rivalry
from marltui.learner.optim.non_finite import Incidents, NonFiniteError
from marltui.learner.optim.trainable import Trainable
from marltui.learner.probes.key_limit import KeyLimit
from marltui.learner.probes.training import GroupTraining, Stopwatch
from marltui.learner.randomness import Randomness, derive_seed
from marltui.learner.sharing.agreement import Agreement
from marltui.learner.sharing.diversity import (
    Diversity,
    diversity,
    diversity_metrics,
    frames_to_compare,
)
from marltui.learner.tensors import detached, move, take
from marltui.runs.audit import Simulator
from marltui.runs.records import Machine

# Progress against random players is quickest at first, and needs a level to rise from.
EARLY_MATCHES = (2, 4, 8, 16)
"""Iterations."""


class Trainer:
    def __init__(
        self,
        config: Config,
        machine: Machine,
        scratch: Path,
        lineage: Lineage | None = None,
        announce: Callable[[str | None], None] = lambda activity: None,
        difference: str | None = None,
    ) -> None:
        """`scratch` is the run's folder, and `lineage` what its envs have had so far.

        `difference` is one that the audit has found in this run's compiled simulator.
        """
        self._announce, self._difference = announce, difference
        self._auditing = Auditing(trains_on_gpu=bool(gpus_of(machine)))
        self.config, self.experiment, self.machine = config, config.experiment, machine
        self.iteration = self.frames = 0
        self.seconds = 0.0
        self.last_returns: dict[str, float] = {}
        self.evaluated: dict[str, list[float]] = {}
        """Each group's returns by episode, if the last iteration had an evaluation."""
        self.incidents = Incidents()
        self.notices: list[str] = []
        """For the user, until someone takes them."""
        self.retry_on_disk_full: Callable[[Callable[[], None]], None] = lambda write: write()
        """How to go about a write that may find the disk full."""
        self.key_limit = KeyLimit(self.notices.append)
        self._last_whole: dict[str, Any] | None = None
        """The state from before an iteration that a callback broke off."""
        self._has_iterated = False
        self._diversity: dict[str, Diversity] = {}

        self.randomness = Randomness(gpus_of(machine))
        self.randomness.seed(derive_seed(config.seed, "training"))
        env = self._make_env(config.task, lineage or Lineage())
        base = held_now()
        require_room_for_weights(config, env.groups)
        storage = (
            scratch if machine.buffer_device == "disk" else torch.device(machine.buffer_device)
        )
        self.algorithms = make_groups(
            config, env.groups, torch.device(machine.train_device), storage, machine.group_devices
        )
        with self.randomness.set_aside(derive_seed(config.seed, "callbacks")):
            self.callbacks = Callbacks(self, scratch, torch.device(machine.train_device))
        self._told: set[str] = set()
        self._pass_on_notices(env)
        self.notices += self.callbacks.notices
        for name, group in self.algorithms.items():
            group.more_losses = self.callbacks.losses_for(name)
            accelerate(group, machine, self.notices.append, self.callbacks.uncapturable)
        with self.randomness.set_aside(derive_seed(config.seed, "lineup")):
            self.lineup = Lineup(config, self.algorithms, scratch)
        self.rivalry = Rivalry(self.algorithms)
        self._agreements = {name: Agreement() for name in self.algorithms}
        self.collector = make_collector(env, self.lineup.in_training)
        views = {name: self._view_of(name) for name in self.algorithms}
        for name, group in self.algorithms.items():
            group.rehearse(views[name])
        self.forecaster = Forecaster(place(config), env.groups, views, base)

    @property
    def iterations_left(self) -> int:
        return self.config.iterations_left(self.iteration, self.frames)

    @property
    def evaluates_now(self) -> bool:
        return self.experiment.evaluation and self.passed(self.experiment.evaluation_interval)

    @property
    def simulator(self) -> Simulator:
        reason = self._uncompiled_because or self.collector.env.uncompiled_because
        return Simulator(compiled=not reason, reason=reason, audited_steps=self._auditing.steps)

    @property
    def _uncompiled_because(self) -> str | None:
        if self._difference is not None:
            return f"it differed from VMAS {self._difference}"
        return self.config.uncompiled_because

    @property
    def _needs_baseline(self) -> bool:
        """With another run's weights, its first episodes can't stand for a random policy's."""
        warm = any(self.config.for_group(name).init_from for name in self.lineup.learners)
        return warm and self.experiment.evaluation and self.iteration == 1

    def passed(self, interval: int) -> bool:
        """Whether the last iteration reached a multiple of this many frames."""
        return interval > 0 and self.frames % interval < self.config.frames_per_iteration

    def iterate(
        self, safe_point: Callable[[], None], clock: Callable[[], float]
    ) -> dict[str, float]:
        """Collect a batch and train every group on it. Returns the iteration's metrics."""
        watch, callbacks = Stopwatch(clock), self.callbacks
        with self._all_or_nothing():
            callbacks.metrics = metrics = self._iterate(safe_point, watch)
        callbacks.call_between_iterations(
            *["on_evaluation"] * bool(self.evaluated), "on_iteration_end"
        )
        self.seconds += watch.elapsed
        metrics |= {"time": self.seconds} | self.key_limit.apply(callbacks.custom_metrics())
        callbacks.logged.clear()
        if not self._has_iterated:
            unsaved = (x for each in self.algorithms.values() for x in each.attributes.unsaved())
            self.notices += dict.fromkeys(unsaved)
        self._has_iterated = True
        return metrics

    def start(self) -> None:
        """It leaves the random state alone, since a run that is resumed starts more often."""
        with self.randomness.set_aside(derive_seed(self.config.seed, "start", self.iteration)):
            self.callbacks.call_between_iterations("on_start")

    def _iterate(self, safe_point: Callable[[], None], watch: Stopwatch) -> dict[str, float]:
        self.incidents.begin_iteration()
        self.evaluated = {}
        annealed = self._anneal()
        adding = self.passed(self.experiment.pool_interval)
        self.lineup.draw_opponents(self.config.seed, self.iteration, adding)
        with watch("collect"):
            batch = self._collect(safe_point)
            if (env := self.collector.env.settled()) is not self.collector.env:
                self.play_in(env, self.collector.carried)
            self.lineup.keep_own(batch.experience)
            self.rivalry.follow(batch.tally)
            self._pass_on_notices(self.collector.env)
            metrics = episode_metrics(batch.tally, self.collector.env.groups)
            metrics |= spread_metrics(batch.tally) | annealed
        self.callbacks.metrics = metrics
        for name in self.lineup.learners:
            self.callbacks.call("on_batch", name, batch.experience[name].rows)
        training = GroupTraining(
            self.config, self.incidents, self.randomness, safe_point, watch, self.retry_on_disk_full
        )
        for name, group in self.algorithms.items():
            if (latest := metrics.get(f"return/{name}")) is not None:
                self.last_returns[name] = latest
            if name not in self.lineup.learners:
                continue
            seed = derive_seed(self.config.seed, "agreement", self.iteration)
            with watch("agreement"), self.randomness.set_aside(seed):
                metrics |= self._agreements[name].measure(group, batch.experience[name])
            metrics |= training.train(group, batch.experience.pop(name))
            self._diversity.pop(name, None)
            with watch("diversity"):
                metrics |= diversity_metrics(group, self.diversity(name, safe_point))
        self.iteration += 1
        self.frames += self.config.frames_per_iteration
        fps = self.config.frames_per_iteration / watch.elapsed

        early = (
            self.frames < self.experiment.evaluation_interval and self.iteration in EARLY_MATCHES
        )
        matches = self.rivalry.exists and self.experiment.evaluation and early
        if (self.evaluates_now or matches or self._needs_baseline) and not self._broken_modules():
            with watch("evaluate"):
                metrics |= self._evaluate(safe_point)
        seconds = self.seconds + watch.elapsed
        counters = {"frames": self.frames, "time": seconds, "fps": fps} | dict(watch.metrics)
        memory = memory_metrics(self.machine, sum(x.n_bytes for x in self._replays))
        return counters | self.key_limit.apply(metrics) | self.incidents.end_iteration() | memory

    def _anneal(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, group in self.algorithms.items():
            if values := self.config.annealed(name, self.frames):
                group.configure(self.config.for_group(name).with_values(values))
                metrics |= {f"anneal/{name}/{key}": value for key, value in values.items()}
        return metrics

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Only callbacks that act within an iteration make it worth a copy of the state."""
        if not self.callbacks.interrupt_iterations:
            yield
            return
        state = self.state_dict()
        replaying = [name for name, each in state["groups"].items() if each.get("replay")]
        for name in replaying:
            state["groups"][name]["replay"] = None
        state, undos = copy.deepcopy(state), [replay.mark() for replay in self._replays]
        try:
            yield
        except CallbackError:
            for undo in undos:
                undo()
            for name in replaying:
                state["groups"][name]["replay"] = self.algorithms[name].state_dict()["replay"]
            self._last_whole = state
            raise

    def check_finite(self) -> None:
        if broken := self._broken_modules():  # finite gradients, and a step that overflowed
            raise MarltuiError(
                f"The weights of {' and '.join(broken)} became NaN or infinite in iteration "
                f"{self.iteration}. No checkpoint holds them. Try a lower experiment.lr."
            )
        self.incidents.raise_if_too_many()

    def _collect(self, safe_point: Callable[[], None]) -> Batch:
        steps, with_grad = self.config.steps_per_iteration, self.experiment.collect_with_grad
        while True:
            try:
                if self.incidents.latest:
                    self.collector.begin_anew()
                self.collector.env.begin_batch(steps, is_last=self.iterations_left == 1)
                return detached(self.collector.collect(steps, safe_point, with_grad))
            except NonFiniteError as error:
                self.incidents.add(error, "That batch was dropped, and the episodes began anew.")
            self.incidents.raise_if_too_many()

    def _pass_on_notices(self, env: GroupedEnv) -> None:
        notices = env.notices
        self.notices += [notice for subject, notice in notices.items() if subject not in self._told]
        self._told.update(notices)

    def configure(self, config: Config) -> None:
        self.config, self.experiment = config, config.experiment
        for name, group in self.algorithms.items():
            group.configure(config.for_group(name))

    def adopt(
        self, name: str, sharing: Sharing, policy: Trainable[Any], altered: list[int]
    ) -> None:
        """Swap in a group's new policy. `altered` are the agents whose weights it changes."""
        group = self.algorithms[name]
        group.sharing = sharing
        group.modules["policy"].become(policy)
        group.forget(altered)
        self.collector.forget(name, altered)
        self._diversity.pop(name, None)
        self._agreements[name] = Agreement()

    @property
    def sharing_settings(self) -> dict[str, SharingSetting]:
        return sharing_by_group(self.experiment.share_policy_params, list(self.algorithms))

    def config_with_sharing(self, changed: dict[str, Sharing]) -> Config:
        """With the partitions that the groups have, in the place of any `auto`."""
        by_group = {name: group.sharing for name, group in self.algorithms.items()}
        return self.config.with_experiment(share_policy_params=by_group | changed)

    def play_in(self, env: GroupedEnv, carried: Carried | None = None) -> None:
        self.collector = make_collector(env, self.lineup.in_training, carried)

    def env_for(self, task: TaskConfig, n_envs: int | None = None) -> GroupedEnv:
        """One that follows on from the run's."""
        return self._make_env(task, self.collector.env.lineage(), n_envs)

    def recent(self, name: str) -> Rows:
        """Before the first iteration, what the agents see now stands in."""
        group = self.algorithms[name]
        if group.recent is not None:
            return group.recent
        view = move(self._view_of(name), group.device)
        zeros = torch.zeros_like(view.alive, dtype=torch.float)
        rnn_state = zeros.new_zeros(*zeros.shape, group.policy.network.rnn_state_size)
        decision, _ = detached(group.act(view, rnn_state, "greedy"))
        rows = Rows(view, decision, zeros, zeros.bool(), torch.ones_like(view.alive[:, 0]))
        return take(rows, (slice(None), None))

    def diversity(self, name: str, safe_point: Callable[[], None] = lambda: None) -> Diversity:
        if name not in self._diversity:
            group = self.algorithms[name]
            self._diversity[name] = diversity(
                group, frames_to_compare(self.config, group), safe_point
            )
        return self._diversity[name]

    def state_dict(self) -> dict[str, Any]:
        return self._last_whole or {
            "iteration": self.iteration,
            "frames": self.frames,
            "seconds": self.seconds,
            "last_returns": self.last_returns,
            "incidents_in_a_row": self.incidents.in_a_row,
            "groups": {name: group.state_dict() for name, group in self.algorithms.items()},
            "collector": self.collector.state_dict(),
            "env": self.collector.env.learned(),
            "audited_steps": self._auditing.steps,
            "metric_keys": self.key_limit.state_dict(),
            "callbacks": self.callbacks.state_dict(),
            "pools": self.lineup.state_dict(),
            "rivalry": self.rivalry.state_dict(),
            "agreements": {name: each.state_dict() for name, each in self._agreements.items()},
            "random": self.randomness.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], same_episodes: bool = True) -> None:
        """`same_episodes` is false if the seed, the task or the number of envs has changed."""
        self._diversity.clear()
        self.iteration, self.frames = state["iteration"], state["frames"]
        self.seconds, self.last_returns = state["seconds"], dict(state["last_returns"])
        self.incidents.in_a_row = state.get("incidents_in_a_row", 0)
        self._auditing.steps = state.get("audited_steps", 0)
        self.key_limit.load_state_dict(state.get("metric_keys", {}))
        for name, group in self.algorithms.items():
            try:
                group.load_state_dict(state["groups"][name])
            except (KeyError, RuntimeError, ValueError) as error:
                raise MarltuiError(
                    f"The checkpoint's networks don't fit group {name}: its agents, observations "
                    "or actions have changed, or its algorithm's modules."
                ) from error
        self.lineup.load_state_dict(state.get("pools", {}))
        self.rivalry.load_state_dict(state.get("rivalry") or Rivalry(self.algorithms).state_dict())
        for name, agreement in self._agreements.items():
            agreement.load_state_dict(state.get("agreements", {}).get(name, []))
        if state["collector"] is not None and same_episodes:
            present = self.collector.env
            env = fit_for(state["collector"]["env"], present, self.config.task, self.env_for)
            if env is not present:
                self.play_in(env, self.collector.carried)
            self.collector.load_state_dict(state["collector"])
        else:  # new episodes, which aren't the run's first ones over again
            lineage = self.collector.env.lineage()._replace(**state.get("env", {}))
            self.close()
            self.play_in(self._make_env(self.config.task, lineage))
        self.callbacks.load_state_dict(state.get("callbacks", {}))
        if same_episodes:
            self.randomness.load_state_dict(state["random"])
        else:
            self.randomness.seed(derive_seed(self.config.seed, "training", self.iteration))

    def close(self) -> None:
        self.collector.env.close()

    @property
    def _replays(self) -> list[Replay]:
        return [each.replay for each in self.algorithms.values() if each.replay is not None]

    def _broken_modules(self) -> list[str]:
        return [
            f"{name}'s {part}"
            for name, group in self.algorithms.items()
            for part, module in group.modules.items()
            if not module.is_finite()
        ]

    def _view_of(self, name: str) -> View:
        """As the group's own networks take it, whoever plays for it."""
        view, inputs = self.collector.view_of(name), self.algorithms[name].inputs
        if self.lineup.in_training[name].inputs is inputs:
            return view
        seen = {key: view.observation[key] for key in inputs.env_spec.observation}
        return inputs.shown(view._replace(observation=seen))

    def _evaluate(self, safe_point: Callable[[], None]) -> dict[str, float]:
        env, metrics = self.collector.env, dict[str, float]()
        play = partial(
            evaluate,
            self.config,
            n_episodes=self.experiment.evaluation_episodes,
            seed=seed_at(self.config, self.iteration),
            device=env.device,
            safe_point=safe_point,
            lineage=env.lineage(),
        )
        try:
            if self.evaluates_now:
                scores = play(self.lineup.in_evaluation)
                metrics, self.evaluated = scores.metrics(), scores.returns()
            if self._needs_baseline:
                returns = play(self.lineup.at_random).returns()
                metrics |= {f"random_return/{name}": fmean(x) for name, x in returns.items()}
            metrics |= self.rivalry.progress(self.lineup.in_evaluation, self.lineup.learners, play)
        except NonFiniteError as error:
            self.incidents.add(error, "That evaluation was dropped.")
        return {f"eval_{key}": value for key, value in metrics.items()}

    def _make_env(
        self, task: TaskConfig, lineage: Lineage, n_envs: int | None = None
    ) -> GroupedEnv:
        """With `n_envs`, it is only to be looked at."""
        config = self.config.model_copy(update={"task": task})
        compiles = self._uncompiled_because is None and not n_envs
        return make_env(
            config.with_experiment(parallel_collection=False) if n_envs else config,
            n_envs or config.n_envs,
            derive_seed(config.seed, "env", self.iteration),
            torch.device(self.machine.sampling_device),
            training=True,
            lineage=lineage._replace(auditing=self._auditing if compiles else None),
            announce=self._announce,
        )
