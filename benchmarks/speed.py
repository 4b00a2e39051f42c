"""Seconds an iteration and peak memory beside BenchMARL 1.5.2, the two sides taking turns."""

import argparse
import math
import os
import tempfile
import timeit
from contextlib import suppress
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import geometric_mean, median

import torch
from common import describe_machine, scratch_home, train
from peer_side import DEFAULT_FOLDER, install_peer, peer_rows
from torch.utils.flop_counter import FlopCounterMode

from marltui.config.compose import compose
from marltui.learner.acceleration.install import has_onednn
from marltui.learner.acceleration.precision import processor_has_bf16
from marltui.learner.machine import choose_machine
from marltui.learner.trainer import Trainer

PEER = "BenchMARL"
OPENING = 2
"""Further iterations that aren't timed, since the audit takes every step at first."""
ON_POLICY = "experiment.on_policy_n_envs_per_worker=60"
OFF_POLICY = [
    "task=vmas/navigation",
    "experiment.off_policy_n_envs_per_worker=60",
    "experiment.off_policy_n_optimizer_steps=200",
]
PLAYERS = [f"player_{number}" for number in range(13)]
ORCHARD_CNN = [
    "mlp_num_cells=[256,256]",
    "cnn_num_cells=[16,32,256]",
    "cnn_kernel_sizes=[8,4,11]",
    "cnn_strides=[4,2,1]",
    "cnn_paddings=[2,1,5]",
    "cnn_activation_class=torch.nn.ReLU",
]
WORKLOADS = {
    "W1": ["algorithm=mappo", "task=vmas/balance"],
    "W2": [
        "algorithm=ippo",
        "task=vmas/simple_tag",
        "experiment.share_policy_params=false",
        ON_POLICY,
        "experiment.on_policy_n_minibatch_iters=15",
    ],
    "W3": ["algorithm=masac", *OFF_POLICY],
    "W4": ["algorithm=qmix", *OFF_POLICY],
    "W5": [
        "algorithm=mappo",
        "task=vmas/navigation",
        "model=layers/gru",
        ON_POLICY,
        "experiment.on_policy_n_minibatch_iters=3",
    ],
    "W6": [
        "algorithm=mappo",
        "task=vmas/navigation",
        ON_POLICY,
        "model.num_cells=[64,64]",
        "critic_model.num_cells=[64,64]",
        "experiment.on_policy_n_minibatch_iters=4",
        "experiment.on_policy_minibatch_size=1500",
    ],
    "orchard": [
        "algorithm=ippo",
        "algorithm.entropy_coef=0.001",
        "task=meltingpot/predator_prey__orchard",
        "++task.max_steps=500",
        f"++task.group_map={{predators:[{','.join(PLAYERS[:5])}],prey:[{','.join(PLAYERS[5:])}]}}",
        "model=layers/cnn",
        "model@critic_model=layers/cnn",
        *(f"{model}.{setting}" for model in ("model", "critic_model") for setting in ORCHARD_CNN),
        "experiment.share_policy_params=false",
        "experiment.prefer_continuous_actions=false",
        "experiment.on_policy_collected_frames_per_batch=2000",
        "experiment.on_policy_n_envs_per_worker=2",
        "experiment.on_policy_n_minibatch_iters=1",
        "experiment.on_policy_minibatch_size=100",
    ],
}


def our_rows(threads, overrides):
    own = ["experiment=base_experiment", "experiment.loggers=[]", "experiment.create_json=false"]
    return train(*own, "experiment.render=false", f"experiment.threads={threads}", *overrides)


def placed(sampling, training):
    devices = {"sampling": sampling, "train": training, "buffer": training}
    return [f"experiment.{role}_device={device}" for role, device in devices.items()]


def stop_after_an_update(group):
    if group.updater.log:
        raise StopIteration


def floor_seconds(overrides, precision):
    """The updates' matrix products alone, at the best rate that this machine has for any."""
    config = compose(["experiment=base_experiment", "experiment.kernels=plain", *overrides])
    experiment, flops = config.experiment, 0
    n_updates = experiment.off_policy_n_optimizer_steps
    if config.algorithm.declaration.on_policy:
        minibatches = math.ceil(config.frames_per_iteration / experiment.on_policy_minibatch_size)
        n_updates = experiment.on_policy_n_minibatch_iters * minibatches
    trainer = Trainer(config, choose_machine(config), Path(tempfile.gettempdir()))
    batch = trainer.collector.collect(100, lambda: None)
    for name, group in trainer.algorithms.items():
        group.observe(batch.experience[name])
        with suppress(StopIteration):
            group.safe_point = partial(stop_after_an_update, group)
            group.learn(batch.experience[name])
        with FlopCounterMode(display=False) as counter:
            group.updater.step(group.updater.log[0].objective)
        flops += counter.get_total_flops() * n_updates

    square = torch.randn(1024, 1024)
    ways = [lambda: square @ square]
    if precision == "bf16" or (precision == "auto" and processor_has_bf16()):
        coarse = square.bfloat16()
        ways.append(lambda: coarse @ coarse)
    if has_onednn():
        ways.append(
            lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], "")
        )
    quickest = min(min(timeit.repeat(way, number=1, repeat=5)) for way in ways)
    return flops * quickest / (2 * 1024**3)


def summary(runs):
    """Each run's first iteration warms up, unless it is the only one."""
    seconds = [b["time"] - a["time"] for rows in runs for a, b in pairwise(rows)]
    seconds = seconds or [rows[0]["time"] for rows in runs]
    peak = max(rows[-1]["memory/rss_peak"] for rows in runs) / 2**20
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    return median(seconds), f"{median(seconds):.2f} s ({spread}), {peak:.0f} MiB"


def compare(name, python, arguments):
    """The ratio in each precision. On a GPU, envs step there and on the CPU: the quicker counts."""
    length = f"experiment.max_n_iters={arguments.iterations}"
    common = [*WORKLOADS[name], "experiment.evaluation=false", length]
    device = "cuda" if arguments.gpu else "cpu"
    runs = {side: {"cpu": [], device: []} for side in (PEER, *arguments.precision)}
    for _, sampling, side in product(range(arguments.rounds), runs[PEER], runs):
        given = [*common, *placed(sampling, device)]
        if side == PEER:
            rows = list(peer_rows(python, arguments.threads, given))
        else:
            longer = f"experiment.max_n_iters={arguments.iterations + OPENING}"
            own = [*given, longer, f"experiment.precision={side}"]
            rows = our_rows(arguments.threads, own)[OPENING:]
        runs[side][sampling].append(rows)

    for side, sampling in product(runs, runs[PEER]):
        print(f"{name}, {side}, envs on {sampling}: {summary(runs[side][sampling])[1]}")
    quickest = {side: min(each.values(), key=summary) for side, each in runs.items()}
    peer_seconds, ratios = summary(quickest.pop(PEER))[0], {}
    for precision, own in quickest.items():
        ratios[precision] = peer_seconds / (seconds := summary(own)[0])
        collecting = median(row["time/collect"] for rows in own for row in rows[1:] or rows)
        shares = f"collecting {collecting / seconds:.0%}"
        if not arguments.gpu and name != "orchard":  # whose convolutions aren't matrix products
            shares += f", the floor {floor_seconds(given, precision) / seconds:.0%}"
        print(f"{name}, {precision}: {ratios[precision]:.2f}×; {shares}", flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS)[:6], help="or orchard")
    parser.add_argument("--peer", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--gpu", action="store_true")
    precisions = ["fp32", "auto"] if processor_has_bf16() else ["fp32"]
    parser.add_argument("--precision", type=lambda text: text.split(","), default=precisions)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    python = install_peer(arguments.peer, with_meltingpot="orchard" in arguments.workloads)
    torch.set_num_threads(arguments.threads)
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)  # some kernels heed only this
    print(describe_machine(), *([torch.cuda.get_device_name()] if arguments.gpu else []), sep=", ")
    with scratch_home():
        ratios = [compare(name, python, arguments) for name in arguments.workloads]
    for precision in arguments.precision:
        own = [each[precision] for each in ratios]
        print(f"{precision}: geometric mean {geometric_mean(own):.2f}×, least {min(own):.2f}×")


if __name__ == "__main__":
    main()
