"""Training itself: collect a batch, let each group learn from its part, and tell the observers.

The trainer knows nothing of run folders or commands.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from marltui.config.code import code_in
from marltui.config.schema import Config
from marltui.config.sections.sharing import Sharing, SharingSetting, sharing_by_group
from marltui.config.sections.tasks import TaskConfig
from marltui.errors import MarltuiError
from marltui.learner.acceleration.install import UPDATES_BEFORE_TAPES, accelerate, make_collector
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.factory import make_algorithms
from marltui.learner.algorithms.peers import in_learning_order
from marltui.learner.callbacks import CallbackError, Callbacks
from marltui.learner.data.collection import Carried
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.data.key_limit import KeyLimit
from marltui.learner.data.replay import Replay
from marltui.learner.data.rollout import Batch
from marltui.learner.envs.grouped import EnvCarryOver, GroupedEnv, View
from marltui.learner.envs.replacement import fit_for
from marltui.learner.machine import Placement, devices_of, memory_metrics
from marltui.learner.memory.forecaster import Forecaster, held_now, require_room_for_weights
from marltui.learner.observers.base import Iteration
from marltui.learner.observers.registry import Observers
from marltui.learner.opponents.players import Players
from marltui.learner.optim.non_finite import Incidents, NonFiniteError
from marltui.learner.optim.trainable import Trainable
from marltui.learner.randomness import Randomness, derive_seed
from marltui.learner.tensors import detached, fetch, move, take
from marltui.learner.training_envs import TrainingEnvs
from marltui.runs.migrations.checkpoints import STATE_FORMAT
from marltui.runs.state.audit import Simulator
from marltui.runs.state.records import Machine


class Trainer:
    def __init__(
        self,
        config: Config,
        machine: Machine,
        scratch: Path,
        carry_over: EnvCarryOver | None = None,
        announce: Callable[[str | None], None] = lambda activity: None,
        difference: str | None = None,
        is_timed: bool = False,
    ) -> None:
        """`scratch` is the run's folder, and `carry_over` what its envs have had so far.

        A trainer that only `is_timed` starts at the speed of one that is well under way.
        """
        self.config, self.experiment, self.machine = config, config.experiment, machine
        self.iteration = self.frames = 0
        self.seconds = 0.0
        self.incidents = Incidents()
        self.notices: list[str] = []
        """For the user, until someone takes them."""
        self.retry_on_disk_full: Callable[[Callable[[], None]], None] = lambda write: write()
        self._key_limit = KeyLimit(self.notices.append)
        self._last_whole: dict[str, Any] | None = None
        """The state from before an iteration that a callback broke off."""
        self._has_iterated = False
        others = (x for key, x in code_in(config.plain()).items() if key != "task.env")
        self._has_other_code = any(not x.startswith("torch.") for x in others)
        """Whether the user has code besides the env's, which may change what that does."""

        self.randomness = Randomness(devices_of(machine))
        self.randomness.seed(derive_seed(config.seed, "training"))
        self._envs = TrainingEnvs(machine, announce, difference)
        self._envs.auditing.has_opening = not is_timed
        env = self._envs.make(config, 0, carry_over or EnvCarryOver())
        base = held_now()
        require_room_for_weights(config, env.groups)
        device, on_disk = torch.device(machine.train_device), machine.buffer_device == "disk"
        storage = scratch if on_disk else torch.device(machine.buffer_device)
        with self.randomness.set_aside(derive_seed(config.seed, "weights")):
            self.algorithms = make_algorithms(
                config, env.groups, device, storage, machine.group_devices
            )
        with self.randomness.set_aside(derive_seed(config.seed, "callbacks")):
            self.callbacks = Callbacks(self, scratch, device)
        self.notices += [*self._envs.new_notices(env), *self.callbacks.notices]
        for name, algorithm in self.algorithms.items():
            algorithm.updates += is_timed * UPDATES_BEFORE_TAPES
            algorithm.keep_info(self.callbacks.info_keys)
            algorithm.more_losses = self.callbacks.losses_for(name)
            accelerate(algorithm, machine, self.notices.append, self.callbacks.uncapturable)
        with self.randomness.set_aside(derive_seed(config.seed, "lineup")):
            self.players = Players(config, self.algorithms, scratch)
        self.collector = make_collector(env, self.players.in_training)
        self._envs.allow_for(self.algorithms.values(), config)
        self.observers = Observers(self)
        views = {name: self._view_of(name) for name in self.algorithms}
        for name, algorithm in self.algorithms.items():
            algorithm.rehearse(views[name])
        self.forecaster = Forecaster(Placement.of(machine), env.groups, views, base, env.gpu_bytes)

    @property
    def iterations_left(self) -> int:
        return self.config.iterations_left(self.iteration, self.frames)

    @property
    def simulator(self) -> Simulator:
        return self._envs.simulator(self.config, self.collector.env)

    def keep_replay_beside_networks(self) -> None:
        """If that is a GPU that has room. Only before any rows are added or loaded."""
        if (device := self.forecaster.place_replay(self.config)) is not None:
            self.machine = self.machine.model_copy(update={"buffer_device": device})
            for replay in self._replays:
                replay.storage = torch.device(device)

    def passed(self, interval: int) -> bool:
        """Whether the last iteration reached a multiple of this many frames."""
        return interval > 0 and self.frames % interval < self.config.frames_per_iteration

    def start(self) -> None:
        """The random state stays as it is, since a run that is resumed starts more often."""
        with self.randomness.set_aside(derive_seed(self.config.seed, "start", self.iteration)):
            self.callbacks.call_between_iterations("on_start")

    def iterate(
        self, safe_point: Callable[[], None], clock: Callable[[], float]
    ) -> dict[str, float]:
        """Collect a batch and train every group on it. Returns the iteration's metrics."""
        iteration, callbacks = Iteration(safe_point, clock), self.callbacks
        if self._has_other_code:
            self.collector.env.hand_back()
        with self._all_or_nothing(), self.randomness.in_use():
            callbacks.metrics = metrics = self._iterate(iteration)
        evaluated = ["on_evaluation"] if self.observers.evaluation.returns else []
        callbacks.call_between_iterations(*evaluated, "on_iteration_end")
        self.seconds += iteration.elapsed
        metrics |= {"time": self.seconds} | self._key_limit.apply(callbacks.custom_metrics())
        callbacks.logged.clear()
        if not self._has_iterated:
            unsaved = (x for each in self.algorithms.values() for x in each.attributes.unsaved())
            self.notices += dict.fromkeys([*unsaved, *callbacks.unsaved()])
        self._has_iterated = True
        return metrics

    def _iterate(self, iteration: Iteration) -> dict[str, float]:
        self.incidents.begin_iteration()
        self.callbacks.metrics = iteration.metrics = self._anneal()
        batch = self._collect(iteration)
        for name in self.players.learners:
            self.callbacks.call("on_batch", name, batch.experience[name].rows)
        experience = {
            name: self.algorithms[name].peers.added_to(batch.experience[name], batch.experience)
            for name in self.players.learners
        }
        batch.experience.clear()  # so that each group's is freed once it has learned
        for name in in_learning_order(self.algorithms, self.players.learners):
            self._learn(iteration, self.algorithms[name], experience.pop(name))
        iteration.read_results()
        self.iteration += 1
        self.frames += self.config.frames_per_iteration
        fps = self.config.frames_per_iteration / iteration.elapsed
        for observer in self.observers:
            observer.after_iteration(iteration)
        return {
            "frames": self.frames,
            "time": self.seconds + iteration.elapsed,
            "fps": fps,
            **iteration.timings,
            **self._key_limit.apply(iteration.metrics),
            **self.incidents.end_iteration(),
            **memory_metrics(self.machine, sum(replay.n_bytes for replay in self._replays)),
        }

    def _collect(self, iteration: Iteration) -> Batch:
        with iteration.timing("collect"):
            for observer in self.observers:
                observer.before_collecting(iteration)
            batch = self._finite_batch(iteration.safe_point)
            for observer in self.observers:
                observer.after_collecting(iteration, batch)
            if (env := self.collector.env.settled()) is not self.collector.env:
                self.play_in(env, self.collector.carried)
        self.notices += self._envs.new_notices(env)
        return batch

    def _learn(self, iteration: Iteration, algorithm: Algorithm, experience: Experience) -> None:
        for observer in self.observers:
            observer.before_learning(iteration, algorithm, experience)
        with iteration.timing(f"train/{algorithm.spec.name}"):
            self.retry_on_disk_full(partial(algorithm.observe, experience))  # replay may be on disk
            if not algorithm.frozen:
                algorithm.safe_point = iteration.safe_point
                with algorithm.updater.logging():
                    algorithm.learn(experience)
                algorithm.settle(self.recent(algorithm.spec.name))
        for observer in self.observers:
            observer.after_learning(iteration, algorithm, experience)

    def _anneal(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, algorithm in self.algorithms.items():
            if values := self.config.annealed(name, self.frames):
                algorithm.configure(self.config.in_iteration_from(name, self.frames))
                metrics |= {f"anneal/{name}/{key}": value for key, value in values.items()}
            if (share := min(x.decay_lr(self.frames) for x in algorithm.modules.values())) < 1:
                metrics[f"anneal/{name}/lr_decay"] = share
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
        if broken := self.broken_modules():  # finite gradients, and a step that overflowed
            raise MarltuiError(
                f"The weights of {' and '.join(broken)} became NaN or infinite in iteration "
                f"{self.iteration}. No checkpoint holds them. Try a lower experiment.lr."
            )
        self.incidents.raise_if_too_many()

    def _finite_batch(self, safe_point: Callable[[], None]) -> Batch:
        steps, with_grad = self.config.steps_per_iteration, self.experiment.collect_with_grad
        while True:
            try:
                if self.incidents.latest:
                    self.collector.begin_anew()
                self.collector.env.begin_batch(steps, is_last=self.iterations_left == 1)
                batch = self.collector.collect(steps, safe_point, with_grad)
                return detached(batch) if with_grad else batch
            except NonFiniteError as error:
                self.incidents.add(error, "That batch was dropped, and the episodes began anew.")
            self.incidents.raise_if_too_many()

    def configure(self, config: Config) -> None:
        self.config, self.experiment = config, config.experiment
        for name, algorithm in self.algorithms.items():
            algorithm.configure(config.for_group(name))
        self._envs.allow_for(self.algorithms.values(), config)

    def adopt(
        self, name: str, sharing: Sharing, policy: Trainable[Any], altered: list[int]
    ) -> None:
        """Swap in a group's new policy. `altered` are the agents whose weights it changes."""
        algorithm = self.algorithms[name]
        algorithm.sharing = sharing
        algorithm.modules["policy"].become(policy)
        algorithm.forget(altered)
        self.collector.forget(name, altered)
        for observer in self.observers:
            observer.after_regrouping(name)

    @property
    def sharing_settings(self) -> dict[str, SharingSetting]:
        return sharing_by_group(self.experiment.share_policy_params, list(self.algorithms))

    def config_with_sharing(self, changed: dict[str, Sharing]) -> Config:
        """With the partitions that the groups have, in the place of any `auto`."""
        by_group = {name: algorithm.sharing for name, algorithm in self.algorithms.items()}
        return self.config.with_experiment(share_policy_params=by_group | changed)

    def play_in(self, env: GroupedEnv, carried: Carried | None = None) -> None:
        self.collector = make_collector(env, self.players.in_training, carried)

    def env_for(self, task: TaskConfig, n_envs: int | None = None) -> GroupedEnv:
        """An env that follows on from the run's. With `n_envs`, it is only to be looked at."""
        config = self.config.model_copy(update={"task": task})
        return self._envs.make(config, self.iteration, self.collector.env.carry_over(), n_envs)

    def recent(self, name: str) -> Rows:
        """Before the first iteration, what the agents see now stands in."""
        algorithm = self.algorithms[name]
        if algorithm.recent is not None:
            return algorithm.recent
        view = move(self._view_of(name), algorithm.device)
        zeros = torch.zeros_like(view.alive, dtype=torch.float)
        rnn_state = zeros.new_zeros(*zeros.shape, algorithm.policy.network.rnn_state_size)
        decision, _ = detached(algorithm.act(view, rnn_state, "greedy"))
        info = dict.fromkeys(algorithm.info_in_rows, zeros)
        rows = Rows(view, decision, zeros, zeros.bool(), torch.ones_like(view.alive[:, 0]), info)
        return take(rows, (slice(None), None))

    def state_dict(self) -> dict[str, Any]:
        return self._last_whole or {
            "format_version": STATE_FORMAT,
            "iteration": self.iteration,
            "frames": self.frames,
            "seconds": self.seconds,
            "incidents_in_a_row": self.incidents.in_a_row,
            "audited_steps": self._envs.auditing.steps,
            "metric_keys": self._key_limit.state_dict(),
            "groups": {name: each.state_dict() for name, each in self.algorithms.items()},
            "collector": self.collector.state_dict(),
            "env": self.collector.env.learned(),
            "observers": self.observers.state_dict(),
            "callbacks": self.callbacks.state_dict(),
            "random": self.randomness.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], same_episodes: bool = True) -> None:
        """`same_episodes` is false if the seed, the task or the number of envs has changed."""
        self.iteration, self.frames = state["iteration"], state["frames"]
        self.seconds, self.incidents.in_a_row = state["seconds"], state["incidents_in_a_row"]
        self._envs.auditing.steps = state["audited_steps"]
        self._key_limit.load_state_dict(state["metric_keys"])
        for name, algorithm in self.algorithms.items():
            stored = state["groups"][name]
            if stored.get("replay") and (new := {*algorithm.info_in_rows} - {*stored["info_keys"]}):
                self.notices.append(f"In group {name}'s replay so far, info's {min(new)} is 0.")
            try:
                algorithm.load_state_dict(state["groups"][name])
            except (KeyError, RuntimeError, ValueError) as error:
                raise MarltuiError(
                    f"The checkpoint's networks don't fit group {name}: its agents, observations "
                    "or actions have changed, or its algorithm's modules."
                ) from error
        if episodes_go_on := same_episodes and state["collector"] is not None:
            present = self.collector.env
            env = fit_for(state["collector"]["env"], present, self.config.task, self.env_for)
            if env is not present:
                self.play_in(env, self.collector.carried)
            self.collector.load_state_dict(state["collector"])
            self.collector.env.flags = copy.deepcopy(state["env"]["flags"])
        else:  # new episodes, which aren't the run's first ones over again
            carry_over = self.collector.env.carry_over()._replace(**state["env"])
            self.close()
            self.play_in(self._envs.make(self.config, self.iteration, carry_over))
        self.observers.load_state_dict(state["observers"], episodes_go_on)
        self.callbacks.load_state_dict(state["callbacks"])
        if same_episodes:
            self.randomness.load_state_dict(state["random"])
        else:
            self.randomness.seed(derive_seed(self.config.seed, "training", self.iteration))

    def close(self) -> None:
        self.collector.env.close()

    @property
    def _replays(self) -> list[Replay]:
        return [each.replay for each in self.algorithms.values() if each.replay is not None]

    def broken_modules(self) -> list[str]:
        modules = {
            f"{name}'s {part}": module
            for name, algorithm in self.algorithms.items()
            for part, module in algorithm.modules.items()
        }
        sums = fetch({name: module.checksum() for name, module in modules.items()})
        return [x for x, total in sums.items() if not (total.isfinite() or modules[x].is_finite())]

    def _view_of(self, name: str) -> View:
        """As the group's own networks take it, whoever plays for it."""
        view, inputs = self.collector.view_of(name), self.algorithms[name].inputs
        if self.players.in_training[name].inputs is inputs:
            return view
        seen = {key: view.observation[key] for key in inputs.env_spec.observation}
        return inputs.shown(view._replace(observation=seen))
