"""Whether a run that is killed or resumed ends as the unbroken run does.

Between kills, the soak takes checkpoints, and switches sharing and rolls that back. A command that
took effect twice, or half, would leave the run on another path. Meanwhile a second sender takes
checkpoints, pauses and resumes.
"""

import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import safetensors.numpy
import torch

from benchmarks.support.runner import (
    GAMES,
    NO_FINAL_EVALUATION,
    home,
    judged,
    options,
    part,
    scratch_home,
    sized,
)
from benchmarks.support.training import iterate, make_trainer
from benchmarks.support.workloads import (
    NO_EVALUATION,
    SCENARIOS,
    both_models,
    off_policy,
    on_policy,
    own_env,
    vmas,
)
from marltui.client.commands import submit
from marltui.client.launch import await_start, launch
from marltui.config.commands import Checkpoint, Pause, Resume, Rollback, Share
from marltui.config.composing.compose import compose
from marltui.config.sections.algorithms import ALGORITHMS
from marltui.errors import MarltuiError
from marltui.learner.runtime.checkpointer import Checkpointer
from marltui.learner.tensors import leaves
from marltui.runs.history.metrics import MetricReader
from marltui.runs.state.changes import Steering
from marltui.runs.state.checkpoints import CheckpointStore
from marltui.runs.state.records import State

SMALL = [
    "task.max_steps=6",
    *both_models("num_cells=[16]"),
    *on_policy(frames=16, envs=4, minibatch=8),
    *off_policy(frames=16, envs=4, steps=2, batch=8, memory=200),
    "experiment.off_policy_use_prioritized_replay_buffer=true",
    "experiment.distill_steps=20",
    "experiment.keep_undo_num=null",
    "experiment.threads=1",
    "experiment.train_device=cpu",
    "experiment.checkpoint_interval=32",
    "experiment.evaluation_interval=160",
    "experiment.evaluation_episodes=2",
    NO_FINAL_EVALUATION,
]
CHASE = GAMES / "chase.py"
RUNS = {
    **{name: [f"algorithm={name}"] for name in ("masac", "mappo", "qmix", "maddpg")},
    "pettingzoo": [
        "algorithm=ippo",
        *own_env(f"{CHASE}:Chase"),
        "experiment.parallel_collection=true",
        f"callbacks=[{CHASE}:Decay]",
    ],
}
PATIENCE_SECONDS = 180


def config_of(kind, n_iterations):
    """Sharing also switches by schedule, every fifth iteration."""
    switches = (
        f"{{iteration:{at},share:{at % 2 == 0},group:adversary}}"
        for at in range(5, n_iterations, 5)
    )
    length, schedule = f"experiment.max_n_iters={n_iterations}", f"schedule=[{','.join(switches)}]"
    return compose([*RUNS[kind], *SMALL, length, schedule])


def repeatable(row):
    return {key: x for key, x in row.items() if not key.startswith(("time", "fps", "memory/"))}


def outcome(run):
    """The last checkpoint's networks, optimizers and replay, and all that the run measured."""
    folder = run.checkpoints.newest().path
    tensors = safetensors.numpy.load_file(folder / "tensors.safetensors")
    state = {name: x.tobytes() for name, x in tensors.items() if name.startswith("groups/")}
    state |= {path.name: path.read_bytes() for path in folder.glob("replay-*")}
    return state, [repeatable(row) for row in MetricReader(run.metrics_path).rows()]


def is_starting(status):
    return status.state is State.STARTING and status.pid


def is_training(status):
    return status.state is State.RUNNING and status.pid and psutil.pid_exists(status.pid)


@contextmanager
def second_sender(run, seed, tally):
    """Sends commands that change nothing, each of which must get an answer."""
    chance, done = random.Random(seed), threading.Event()

    def send():
        while not done.wait(chance.uniform(0, 2)):
            for command in chance.choice([[Checkpoint()], [Pause(), Resume()]]):
                with suppress(MarltuiError):  # a finished run isn't resumed
                    tally[f"second sender's {submit(run, command).wait().kind}"] += 1

    with ThreadPoolExecutor() as threads:
        sending = threads.submit(send)
        try:
            yield
        finally:
            done.set()
        sending.result()
    *_, _ = run.watch()


class Tormentor:
    def __init__(self, run, chance):
        self.run, self.chance, self.tally = run, chance, Counter()
        self.pending, self.detour = None, None

    def torment(self, most_kills):
        while self.get_going():
            if self.tally["kills"] < most_kills:
                if self.pending is None and self.chance.random() < 0.7:
                    self.send_something()
                time.sleep(self.chance.uniform(0, 0.7))
                self.kill()
                if self.tally["kills"] < most_kills and self.chance.random() < 0.5:
                    self.kill_while_starting()
            elif self.detour and self.pending is None:
                self.send_something()
            else:
                time.sleep(0.1)

    def get_going(self):
        """Waits until the run trains. False once it has finished, with no detour left to undo."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            status = self.run.status()
            self.collect_answer()
            if is_training(status):
                return True
            if status.state.ended and self.pending is None:
                if status.state is State.FINISHED and not self.detour:
                    return False
                self.tally[f"resumed when {status.state}"] += 1
                finished = status.state is State.FINISHED
                self.pending = submit(self.run, Rollback(to=self.detour) if finished else Resume())
            time.sleep(0.05)
        raise AssertionError(f"The run is stuck: {status}")

    def send_something(self):
        if self.detour:
            command = Rollback(to=self.detour)
        else:
            sharing = not self.run.status().groups["adversary"].share_policy_params
            switch = Share(sharing=sharing, group="adversary")
            command = self.chance.choice([Checkpoint(), switch, switch])
        self.pending = submit(self.run, command)

    def collect_answer(self):
        if self.pending is None or (answer := self.pending.answer()) is None:
            return
        command, self.pending = self.pending.command, None
        self.tally[f"{command.name} {answer.kind}"] += 1
        if answer.kind == "applied" and isinstance(command, Rollback):
            self.detour = None
        elif answer.kind == "applied" and isinstance(command, Share):
            made = [x for x in self.run.progress().changes if x.command_id == answer.command_id]
            assert len(made) <= 1, "a switch took effect twice"
            self.detour = made[0].undo if made else None

    def kill_while_starting(self):
        while not (status := self.run.status()).state.ended and not is_starting(status):
            if is_training(status):
                return
            time.sleep(0.05)
        self.collect_answer()
        if status.state is State.LOST and self.pending is None:
            self.pending = submit(self.run, Resume())
        time.sleep(self.chance.uniform(0.3, 1.5))
        before = self.tally["kills"]
        self.kill(with_supervisor_alone=False)
        self.tally["while starting"] += self.tally["kills"] - before

    def kill(self, with_supervisor_alone=True):
        with suppress(psutil.NoSuchProcess):
            if (pid := self.run.status().pid) is None:
                return
            learner = psutil.Process(pid)
            supervisor = learner.parent()
            if "marltui.supervisor" not in supervisor.cmdline():
                return
            choices = [[learner], [supervisor, learner], *[[supervisor]] * with_supervisor_alone]
            victims = self.chance.choices(choices, (3, 2, 1)[: len(choices)])[0]
            for victim in victims:
                victim.kill()
                self.tally["kills"] += 1
            self.tally["in a checkpoint"] += (self.run.checkpoints.folder / ".draft").exists()
            for letter in self.run.mailbox.pending():
                self.tally[f"with a {letter.command.name} pending"] += 1
            psutil.wait_procs([learner], timeout=PATIENCE_SECONDS)


def soak(n_kills, n_iterations, seed, kinds=tuple(RUNS)):
    chance, tally, unbroken = random.Random(seed), Counter(), {}
    while tally["kills"] < n_kills:
        kind = kinds[tally["runs"] % len(kinds)]
        config = config_of(kind, n_iterations)
        if kind not in unbroken:
            *_, _ = (run := launch(config)).watch()
            unbroken[kind] = outcome(run)
        await_start(run := launch(config))
        tormentor = Tormentor(run, chance)
        with second_sender(run, chance.random(), tally):
            tormentor.torment(min(n_kills - tally["kills"], math.ceil(n_kills / len(kinds))))
        answered = Counter(event.command_id for event in run.events.read() if event.command_id)
        sent = [n for key, n in answered.items() if not key.startswith(("schedule", "callback"))]
        assert set(sent) <= {1}, run.path
        assert len(unbroken[kind][1]) == n_iterations
        assert outcome(run) == unbroken[kind], f"{run.path} went another way"
        tally += tormentor.tally + Counter(runs=1)
    return tally


@part(RUNS)
def kills(kinds):
    """SIGKILLs at random moments. It raises if a run's weights or history end up different."""
    tally = soak(sized(200, 1), sized(30, 12), options.seed, kinds)
    for what, count in sorted(tally.items()):
        yield {"What": what, "Count": count}


def next_iteration(trainer):
    """The metrics of an iteration that ends one episode and begins another, and the state after."""
    row, state = repeatable(iterate(trainer)), leaves(trainer.state_dict()["groups"])
    return row, [x.numpy().tobytes() for x in state if isinstance(x, torch.Tensor)]


def resumes_exactly(algorithm, scenario):
    given = vmas(algorithm, scenario, *SMALL, "task.max_steps=3", NO_EVALUATION)
    given += [*on_policy(frames=8), *off_policy(frames=8)]
    with scratch_home():
        store, unbroken = CheckpointStore(home()), make_trainer(*given)
        iterate(unbroken)
        steering = Steering(config={}, changes=[])
        Checkpointer(store, unbroken).save(steering, reason="manual", metrics_segment=0)
        expected, resumed = next_iteration(unbroken), make_trainer(*given)
        Checkpointer(store, resumed).load(store.newest_whole()[0], same_episodes=True)
        return next_iteration(resumed) == expected


@part(SCENARIOS)
def resume(scenarios):
    """Whether each algorithm goes on from a checkpoint bit for bit, on each VMAS scenario."""
    for scenario in scenarios:
        needing_no_cost = [name for name in ALGORITHMS if name != "mappo_lagrangian"]
        algorithms = options.algorithms or sized(needing_no_cost, ["masac"])
        wrong = [each for each in algorithms if not resumes_exactly(each, scenario)]
        yield {"Scenario": scenario, "Not exact": judged(", ".join(wrong) or "none", not wrong)}
