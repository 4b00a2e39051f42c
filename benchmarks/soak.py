"""SIGKILLs at random moments. Each run must still end with the unbroken run's weights and history.

Between kills it takes checkpoints, and switches sharing and rolls that back. A command that took
effect twice, or half, would leave the run on another path.
"""

import argparse
import math
import random
import time
from collections import Counter
from contextlib import suppress

import psutil
import safetensors.numpy

from marltui.client.commands import submit
from marltui.client.launch import await_start, launch
from marltui.config.commands import Checkpoint, Resume, Rollback, Share
from marltui.config.compose import compose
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
    "experiment.threads=1",
    "experiment.train_device=cpu",
    "experiment.checkpoint_interval=32",
    "experiment.evaluation_interval=160",
    "experiment.evaluation_episodes=2",
]
ALGORITHMS = ("masac", "mappo", "qmix", "maddpg")
PATIENCE_SECONDS = 180


def config_of(algorithm, n_iterations):
    """Sharing also switches by schedule, every fifth iteration."""
    switches = (
        f"{{iteration:{at},share:{at % 2 == 0},group:adversary}}"
        for at in range(5, n_iterations, 5)
    )
    length, schedule = f"experiment.max_n_iters={n_iterations}", f"schedule=[{','.join(switches)}]"
    return compose([f"algorithm={algorithm}", *SMALL, length, schedule])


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


def soak(n_kills, n_iterations, seed, n_algorithms=4):
    chance, tally, unbroken = random.Random(seed), Counter(), {}
    while tally["kills"] < n_kills:
        algorithm = ALGORITHMS[tally["runs"] % n_algorithms]
        config = config_of(algorithm, n_iterations)
        if algorithm not in unbroken:
            *_, _ = (run := launch(config)).watch()
            unbroken[algorithm] = outcome(run)
        await_start(run := launch(config))
        tormentor = Tormentor(run, chance)
        tormentor.torment(min(n_kills - tally["kills"], math.ceil(n_kills / n_algorithms)))
        answered = Counter(event.command_id for event in run.events.read() if event.command_id)
        assert all(n == 1 or key.startswith("schedule") for key, n in answered.items()), run.path
        assert len(unbroken[algorithm][1]) == n_iterations
        assert outcome(run) == unbroken[algorithm], f"{run.path} went another way"
        tally += tormentor.tally + Counter(runs=1)
        print(algorithm, dict(tally), flush=True)
    return tally


def main():
    from common import describe_machine, scratch_home

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--iterations", type=int, default=30, help="of each run")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(describe_machine())
    with scratch_home():
        soak(arguments.kills, arguments.iterations, arguments.seed)


if __name__ == "__main__":
    main()
