"""An iteration's time by the number of agents, with one policy and with a policy each."""

import tempfile
import time
from pathlib import Path
from statistics import median

from common import describe_machine

from marltui.config.compose import compose
from marltui.learner.machine import choose_machine, configure_torch
from marltui.learner.trainer import Trainer

COMMON = [
    "experiment=base_experiment",
    "algorithm=ippo",
    "task=vmas/navigation",
    "task.collisions=false",  # with them, the simulator's own time is quadratic
    "task.agent_radius=0.02",  # or there is no room for them all
    "experiment.on_policy_n_envs_per_worker=60",
    "experiment.on_policy_collected_frames_per_batch=1200",
    "experiment.on_policy_n_minibatch_iters=4",
    "experiment.evaluation=false",
    "experiment.train_device=cpu",
    "experiment.threads=1",
]
ROUNDS = 3


def make_trainer(n_agents, shared):
    sharing = f"experiment.share_policy_params={shared}"
    config = compose([*COMMON, f"task.n_agents={n_agents}", sharing])
    configure_torch(machine := choose_machine(config))
    trainer = Trainer(config, machine, Path(tempfile.gettempdir()))
    seconds_of(trainer)  # warms up
    return trainer


def seconds_of(trainer):
    return (
        trainer.config.frames_per_iteration
        / trainer.iterate(lambda: None, time.process_time)["fps"]
    )


def main():
    print(describe_machine())
    for n_agents in (3, 8, 16, 32):
        pair = [make_trainer(n_agents, shared) for shared in (True, False)]
        rounds = [[seconds_of(trainer) for trainer in pair] for _ in range(ROUNDS)]
        shared, unshared = map(median, zip(*rounds, strict=True))
        print(
            f"{n_agents} agents: shared {shared:.2f} s, unshared {unshared:.2f} s, "
            f"{unshared / shared:.2f}×; {1000 * unshared / n_agents:.0f} ms an agent",
            flush=True,
        )


if __name__ == "__main__":
    main()
