"""SIGKILLs at random moments. Each run must still end with the unbroken run's weights and history.

Between kills it takes checkpoints, and switches sharing and rolls that back. A command that took
effect twice, or half, would leave the run on another path. Meanwhile a second sender takes
checkpoints, pauses and resumes.
"""

import argparse
import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import safetensors.numpy

from marltui.client.commands import submit
from marltui.client.launch import await_start, launch
from marltui.config.commands import Checkpoint, Pause, Resume, Rollback, Share
from marltui.config.compose import compose
from marltui.errors import MarltuiError
from marltui.runs.metrics import MetricReader
from marltui.runs.records import State

SMALL = [
    "task.max_steps=6",
    "model.num_cells=[16]",
    "critic_model.num_cells=[16]",
    *(f"experiment.{kind}_policy_collected_frames_per_batch=16" for kind in ("on", "off")),
    *(f"experiment.{kind}_policy_n_envs_per_worker=4" for kind in ("on", "off")),
    "experiment.on_policy_minibatch_size=8",
    "experiment.off_policy_train_batch_size=8",
    "experiment.off_policy_n_optimizer_steps=2",
    "experiment.off_policy_memory_size=200",
    "experiment.off_policy_use_prioritized_replay_buffer=true",
    "experiment.distill_steps=20",
    "experiment.keep_undo_num=null",
    "experiment.threads=1",
    "experiment.train_device=cpu",
    "experiment.checkpoint_interval=32",
    "experiment.evaluation_interval=160",
    "experiment.evaluation_episodes=2",
]
PARTS = Path(__file__).with_name("soak_parts.py")
RUNS = {
    **{name: [f"algorithm={name}"] for name in ("masac", "mappo", "qmix", "maddpg")},
    "pettingzoo": [
        "algorithm=ippo",
        "task=pettingzoo/custom",
        f"task.env={PARTS}:Chase",
        "experiment.parallel_collection=true",
        f"callbacks=[{PARTS}:Decay]",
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


def outcome(run):
    """The last checkpoint's networks, optimizers and replay, and all that the run measured."""
    tensors = safetensors.numpy.load_file(run.checkpoints.newest().path / "tensors.safetensors")
    state = {name: x.tobytes() for name, x in tensors.items() if name.startswith("groups/")}
    history = [
        {key: x for key, x in row.items() if not key.startswith(("time", "fps", "memory/"))}
        for row in MetricReader(run.metrics_path).rows()
    ]
    return state, history


def is_starting(status):
    return status.state is State.STARTING and status.pid


@contextmanager
def second_sender(run, seed, tally):
    """Its commands change nothing, and each must get an answer."""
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
            if status.state is State.RUNNING and status.pid and psutil.pid_exists(status.pid):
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
            if status.state is State.RUNNING and status.pid and psutil.pid_exists(status.pid):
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
        print(kind, dict(tally), flush=True)
    return tally


def main():
    from common import describe_machine, scratch_home

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--iterations", type=int, default=30, help="of each run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("kinds", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    arguments = parser.parse_args()
    print(describe_machine())
    with scratch_home():
        soak(arguments.kills, arguments.iterations, arguments.seed, arguments.kinds)


if __name__ == "__main__":
    main()
