"""How long an iteration takes, and what it is spent on."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import pairwise, product
from math import hypot
from statistics import fmean, geometric_mean, median, stdev
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.support import peer
from benchmarks.support.runner import (
    MIB,
    NO_FINAL_EVALUATION,
    ROOT,
    Meter,
    UnavailableError,
    command,
    in_turns,
    judged,
    mean_return,
    options,
    part,
    seconds_each,
    shrunk,
    sized,
    trained,
)
from benchmarks.support.training import iterate, make_trainer
from benchmarks.support.workloads import (
    AUDITED,
    BASE,
    DISCRETE,
    NO_EVALUATION,
    WORKLOADS,
    both_models,
    on_policy,
    vmas,
    workload,
)
from marltui.config.composing.compose import compose
from marltui.learner.acceleration import install
from marltui.learner.envs.jaxmarl import runtime
from marltui.learner.torch_private import onednn_linear, processor_has_bf16
from marltui.supervisor.attempt import TUNABLES

ONE_THREAD = "experiment.threads=1"
ITERATIONS = 3
OPENING = 2
"""Further iterations of marltui's that aren't timed, since the audit takes every step at first."""
W6_OPENING = 10
"""W6 has so few updates in an iteration that its steps are compiled only in the fifth."""


def placed(sampling, training):
    devices = {"sampling": sampling, "train": training, "buffer": training}
    return [f"experiment.{role}_device={device}" for role, device in devices.items()]


def floor_seconds(name, precision):
    """The updates' matrix products alone, at the best rate that this machine has for any."""
    replays = any("off_policy" in each for each in WORKLOADS[name])
    key = "off_policy_n_optimizer_steps" if replays else "on_policy_n_minibatch_iters"
    given = [*workload(name), *placed("cpu", "cpu"), "experiment.kernels=plain", *shrunk()]
    flops = []
    for count in (1, 2):  # they differ by one epoch or step, and by nothing else
        trainer = make_trainer(*given, f"experiment.{key}={count}")
        with FlopCounterMode(display=False) as counter:
            iterate(trainer)
        flops.append(counter.get_total_flops())
    updates = (flops[1] - flops[0]) * getattr(compose(given).experiment, key)

    square = torch.randn(1024, 1024)
    ways = [lambda: square @ square]
    if precision == "bf16" or (precision == "auto" and processor_has_bf16()):
        coarse = square.bfloat16()
        ways.append(lambda: coarse @ coarse)
    if install.has_onednn():
        ways.append(lambda: onednn_linear(square, square))
    quickest = min(min(timeit.repeat(way, number=1, repeat=5)) for way in ways)
    return updates * quickest / (2 * 1024**3)


def timed_rows(name, side, sampling):
    """One run's metrics. The side is BenchMARL, or a precision of marltui's."""
    given = [*WORKLOADS[name], NO_EVALUATION, *placed(sampling, "cuda" if options.gpu else "cpu")]
    if side == "BenchMARL":
        return peer.metrics(*given, f"experiment.max_n_iters={ITERATIONS}")
    opening = sized(W6_OPENING, OPENING) if name == "W6" else OPENING
    given += [f"experiment.max_n_iters={ITERATIONS + opening}", f"experiment.precision={side}"]
    return trained(BASE, *peer.QUIET, ONE_THREAD, *given).metrics()[opening:]


def seconds_of(runs):
    """The median iteration, without each run's first, which warms up."""
    return median(b["time"] - a["time"] for rows in runs for a, b in pairwise(rows))


def summary(runs):
    peak = max(rows[-1]["memory/rss_peak"] for rows in runs)
    return f"{seconds_of(runs):.2f} s, {peak / MIB:.0f} MiB"


@part(["W1", "W2", "W3", "W4", "W5", "W6"])
def benchmarl(names):
    """An iteration beside BenchMARL's. With --gpu, each side's envs step where that is quicker."""
    if options.gpu and not torch.cuda.is_available():
        raise UnavailableError("There is no GPU.")
    peer.python()
    os.environ["OMP_NUM_THREADS"] = "1"  # some kernels heed only this
    precisions = ["fp32", "auto"] if processor_has_bf16() else ["fp32"]
    ratios = {each: [] for each in ([options.precision] if options.precision else precisions)}
    turns = list(product(["cpu", "cuda"] if options.gpu else ["cpu"], ["BenchMARL", *ratios]))
    for name in names:
        sides = [partial(timed_rows, name, side, sampling) for sampling, side in turns]
        runs = dict(zip(turns, zip(*in_turns(sides, options.rounds), strict=True), strict=True))
        by_speed = sorted(runs.items(), key=lambda item: seconds_of(item[1]), reverse=True)
        quickest = {side: (sampling, each) for (sampling, side), each in by_speed}
        _, theirs = quickest["BenchMARL"]
        for precision, own in ratios.items():
            sampling, ours = quickest[precision]
            own.append(seconds_of(theirs) / (seconds := seconds_of(ours)))
            collecting = median(row["time/collect"] for rows in ours for row in rows[1:])
            yield {
                "Run": f"{name}, {precision}, envs on {sampling}",
                "BenchMARL": summary(theirs),
                "marltui": summary(ours),
                "Ratio": f"{own[-1]:.2f}×",
                "Collecting": f"{collecting / seconds:.0%}",
                "Floor": "" if options.gpu else f"{floor_seconds(name, precision) / seconds:.0%}",
            }
    for precision, own in ratios.items():
        yield {"Precision": precision, "Geometric mean": f"{geometric_mean(own):.2f}×"}


# For each workload, JaxMARL's folder, baseline and config, and how many iterations are timed.
BASELINES = {
    "W7": ("IPPO", "ippo_ff_mpe", "ippo_ff_mpe", 300),
    "W7-GRU": ("MAPPO", "mappo_rnn_mpe", "mappo_homogenous_rnn_mpe", 40),
}
WARM_UP = 20


@contextmanager
def on_one_core():
    """For the processes that are started meanwhile. XLA heeds no count of threads."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores if options.gpu else {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def jaxmarl_seconds(name):
    folder, script, config, iterations = BASELINES[name]
    folder = options.jaxmarl / "baselines" / folder
    words = [options.jaxmarl_python or sys.executable, ROOT / "benchmarks/support/jaxmarl_run.py"]
    words += [folder / f"{script}.py", folder / f"config/{config}.yaml", str(sized(iterations, 2))]
    variables = {"WANDB_MODE": "disabled", "JAX_PLATFORMS": "cuda" if options.gpu else "cpu"}
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode:
        sys.exit(f"JaxMARL ended with status {done.returncode}.\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])["seconds"]


def wall_seconds(name):
    """By the clock between two events, so with all that a run writes and polls."""
    iterations, device = BASELINES[name][-1], "cuda" if options.gpu else "cpu"
    given = [*workload(name), *peer.QUIET, ONE_THREAD, *placed(device, device)]
    given += ["experiment.precision=fp32", f"experiment.max_n_iters={WARM_UP + iterations}"]
    mark = f"schedule=[{{iteration:{sized(WARM_UP, 2)},set:{{experiment.lr:1e-4}}}}]"
    events = trained(*given, mark).events()
    first, *_, last = (x for x in events if x["kind"] in ("applied", "checkpoint"))
    return (last["time"] - first["time"]) / (last["iteration"] - first["iteration"])


@part(BASELINES)
def jaxmarl(names):
    """An iteration beside that of JaxMARL's own baseline, on one core each or with --gpu."""
    if not options.jaxmarl:
        raise UnavailableError("Name a clone of JaxMARL with --jaxmarl.")
    for name in names:
        with on_one_core():
            sides = [partial(each, name) for each in (jaxmarl_seconds, wall_seconds)]
            rounds = in_turns(sides, options.rounds)
        theirs, ours = map(median, zip(*rounds, strict=True))
        ratio = median(there / here for there, here in rounds)
        yield {
            "Run": name,
            "JaxMARL": f"{1000 * theirs:.0f} ms",
            "marltui": f"{1000 * ours:.0f} ms",
            "Ratio": judged(f"{ratio:.2f}×", ratio >= 1),
        }


@part(["default", *WORKLOADS])
def devices(names):
    """marltui alone, with its envs and its training on each device that this machine has.

    With --gpu, only with both on the GPU.
    """
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    placements = [("cpu", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")] if gpu else [("cpu", "cpu")]
    for name, (sampling, training) in product(
        names, placements[-1:] if options.gpu else placements
    ):
        given = [] if name == "default" else [*workload(name), *peer.QUIET, ONE_THREAD]
        given += [f"experiment.sampling_device={sampling}", f"experiment.train_device={training}"]
        rows = trained(*given, "experiment.max_n_iters=16").metrics()
        yield {
            "Run": name,
            "Envs on": sampling,
            "Training on": gpu if training == "cuda" else training,
            "Frames a second": f"{median(row['fps'] for row in rows[len(rows) // 2 :]):,.0f}",
            "Host, MiB": f"{rows[-1]['memory/rss'] / MIB:.0f}",
            "GPU's peak, MiB": f"{rows[-1].get('memory/gpu_peak', 0) / MIB:.0f}",
        }


def seconds_in(folder, name):
    """A mean after ten iterations, since a median would leave out the audits of whole episodes."""
    where = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder)}}
    given = [*AUDITED[name], *peer.QUIET, ONE_THREAD, "experiment.max_n_iters=110", *shrunk(12)]
    rows = command("metrics", command("launch", "--wait", *given, **where)["id"], **where)
    return (rows[-1]["time"] - rows[9]["time"]) / (len(rows) - 10)


def late_return(folder, algorithm, seed):
    where = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder)}}
    given = [*vmas(algorithm, "navigation", NO_EVALUATION), ONE_THREAD, f"seed={seed}"]
    given += ["experiment.max_n_frames=60000", *shrunk(4)]
    rows = command("metrics", command("launch", "--wait", *given, **where)["id"], **where)
    return mean_return(rows[len(rows) // 2 :], "return/agents")


@part(["mappo", "masac", "qmix"])
def returns(algorithms):
    """Returns at equal frames, beside those of another version of marltui."""
    if not options.checkout:
        raise UnavailableError("Name the other version's folder with --checkout.")
    for algorithm in algorithms:
        sides = [
            [late_return(folder, algorithm, seed) for seed in range(sized(5, 2))]
            for folder in (options.checkout.absolute(), ROOT)
        ]
        (theirs, their_error), (ours, error) = ((fmean(x), stdev(x) / len(x) ** 0.5) for x in sides)
        is_level = ours >= theirs - 2 * hypot(error, their_error)
        yield {
            "Algorithm": algorithm,
            "There": f"{theirs:.3f} ± {their_error:.3f}",
            "Here": judged(f"{ours:.3f} ± {error:.3f}", is_level),
        }


@part(AUDITED)
def checkout(names):
    """An iteration beside that of another version of marltui."""
    if not options.checkout:
        raise UnavailableError("Name the other version's folder with --checkout.")
    for name in names:
        sides = [partial(seconds_in, each, name) for each in (options.checkout.absolute(), ROOT)]
        rounds = in_turns(sides, options.rounds)
        theirs, ours = map(median, zip(*rounds, strict=True))
        ratio = median(there / here for there, here in rounds)
        yield {
            "Run": name,
            "There": f"{theirs:.3f} s",
            "Here": f"{ours:.3f} s",
            "Ratio": judged(f"{ratio:.2f}×", ratio >= 0.87),
        }


def launch_seconds(folder, iterations):
    """Of a default run: with an empty cache, and again."""
    given = [f"experiment.max_n_iters={iterations}", NO_FINAL_EVALUATION, ONE_THREAD, *shrunk()]
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"PYTHONPATH": str(folder), "MARLTUI_CACHE": cache}
        launch = partial(command, "launch", "--wait", *given, cwd=folder, env=variables)
        return [seconds_each(launch) for _ in range(2)]


@part(["1", "4"])
def launch(lengths):
    """A run of so many iterations, from the command to its end, beside another version of marltui.

    By its fourth iteration, the default run has compiled its steps and gained nothing from that.
    """
    if not options.checkout:
        raise UnavailableError("Name the other version's folder with --checkout.")
    for length in lengths:
        folders = options.checkout.absolute(), ROOT
        rounds = in_turns([partial(launch_seconds, x, length) for x in folders], options.rounds)
        for place, name in enumerate(["first", "later"]):
            theirs, ours = (median(x[place] for x in side) for side in zip(*rounds, strict=True))
            times = {"There": f"{theirs:.1f} s", "Here": f"{ours:.1f} s"}
            yield {"Iterations": length, "Launch": name, **times}


SIMULATORS = {"lbf": "lbf/foraging", "rware": "rware/warehouse", "mpe": "pettingzoo/simple_spread"}
STEPS, COLLECTING_ROUNDS = 50, 5


def collecting_trainer(simulator):
    given = ["algorithm=ippo", f"task={SIMULATORS[simulator]}", "model.num_cells=[64,64]", DISCRETE]
    trainer = make_trainer(*given, "experiment.train_device=cpu", *shrunk())
    for algorithm in trainer.algorithms.values():
        algorithm.updates = install.UPDATES_BEFORE_TAPES + 1  # as in a run that is under way
    seconds_to_collect(trainer)  # warms up
    return closing(trainer)


def seconds_to_collect(trainer):
    return seconds_each(lambda: trainer.collector.collect(STEPS, lambda: None))


@part(["2s3z", "3m"])
def smax(maps):
    """Collecting from SMAX with the default policy, beside JaxMARL's own jitted step.

    That step is also timed as marltui compiles it, which leaves only what marltui adds.
    """
    for name in maps:
        n_envs = sized(128, 2)
        given = ["task=jaxmarl/smax", f"task.map={name}", *on_policy(envs=n_envs)]
        with closing(make_trainer(*given, "experiment.train_device=cpu")) as trainer:
            import jax

            trainer.algorithms["ally"].updates = install.UPDATES_BEFORE_TAPES + 1
            env = trainer.collector.env._game.env
            keys = jax.random.split(jax.random.PRNGKey(0), (STEPS, n_envs))
            keys, step = list(keys), jax.jit(jax.vmap(env.step))
            _, state = jax.jit(jax.vmap(env.reset))(keys[0])
            actions = dict.fromkeys(env.agents, jax.numpy.arange(n_envs) % 5)

            alike = runtime.compiled(step.trace(keys[0], state, actions))

            def bare(step, state=state, keys=keys, actions=actions):
                for key in keys:
                    state = jax.block_until_ready(step(key, state, actions))[1]

            sides = [partial(seconds_each, partial(bare, x)) for x in (step, alike)]
            sides.append(partial(seconds_to_collect, trainer))
            rounds = in_turns(sides, COLLECTING_ROUNDS, warm_up=1)
        ratio, over_alike = (median(x[2] / x[side] for x in rounds) for side in (0, 1))
        yield {
            "Map": name,
            "Its own step": f"{1e3 * median(x[0] for x in rounds) / STEPS:.1f} ms",
            "Collecting takes": judged(f"{ratio:.2f}× as long", ratio <= 1.3),
            "Over the step as marltui compiles it": f"{over_alike:.2f}×",
        }


@part(SIMULATORS)
def collecting(simulators):
    """Collecting from a Python simulator, beside the time inside it on the same steps."""
    for simulator in simulators:
        with collecting_trainer(simulator) as trainer:
            inside, ratios = Meter(), []
            for episodes in trainer.collector.env._workers[0].envs:
                env = episodes.simulator.env
                env.step, env.reset = inside.wrap(env.step), inside.wrap(env.reset)
            for _ in range(COLLECTING_ROUNDS):
                inside.seconds = 0
                ratios.append(seconds_to_collect(trainer) / inside.seconds)
        yield {
            "Simulator": simulator,
            "Its own step": f"{1e6 * inside.seconds / STEPS / trainer.config.n_envs:.0f} µs",
            "Collecting takes": f"{median(ratios):.2f}× as long",
        }


@part()
def workers():
    """Collecting from RWARE with two workers, beside one."""
    with ExitStack() as stack:
        sides = []
        for count in (1, 2):
            with patch("marltui.learner.envs.factory.count_workers", return_value=count):
                trainer = stack.enter_context(collecting_trainer("rware"))
            sides.append(partial(seconds_to_collect, trainer))
        ratio = median(one / two for one, two in in_turns(sides, COLLECTING_ROUNDS))
    yield {"Two workers collect": f"{ratio:.2f}× as fast as one"}


PLAYERS = [f"player_{number}" for number in range(13)]
GROUPS = f"{{predators:[{','.join(PLAYERS[:5])}],prey:[{','.join(PLAYERS[5:])}]}}"
PATH_WORKLOADS = {
    **{name: workload(name) for name in ("W4", "W5", "W6")},
    "W2": [*workload("W2"), *on_policy(epochs=3)],
    # This is how a user's own algorithm runs, over many updates.
    "uncaptured": [*workload("W2"), *on_policy(epochs=45), "experiment.capture=false"],
    "orchard": [
        BASE,
        NO_EVALUATION,
        "algorithm=ippo",
        "algorithm.entropy_coef=0.001",
        "task=meltingpot/predator_prey__orchard",
        "++task.max_steps=500",
        f"++task.group_map={GROUPS}",
        "model=layers/cnn",
        "model@critic_model=layers/cnn",
        *both_models("mlp_num_cells=[256,256]"),
        *both_models("cnn_num_cells=[16,32,256]"),
        *both_models("cnn_kernel_sizes=[8,4,11]"),
        *both_models("cnn_strides=[4,2,1]"),
        *both_models("cnn_paddings=[2,1,5]"),
        *both_models("cnn_activation_class=torch.nn.ReLU"),
        DISCRETE,
        *on_policy(frames=20, envs=2, epochs=1, minibatch=20),
    ],
}


class Side(NamedTuple):
    """How a process is set up, to have a fast path on or off."""

    overrides: tuple = ()
    replacements: dict = {}
    """By their names in `install`."""
    tunables: str = TUNABLES


def never(_):
    return False


UNCAPTURED = "experiment.capture=false"
PLAIN_LAYERS = {"FastMlp": torch.nn.Sequential, "FastTanh": torch.nn.Tanh}
# Each path's workloads, its side that is off, and its side that is on.
PATHS = {
    "kernel": (["W6"], Side(["experiment.compile_env=false"]), Side()),
    "tape": (["W4", "W6"], Side([UNCAPTURED]), Side()),
    # A tape has its own products and activations, so these two count only without one.
    "dense": (["W6"], Side([UNCAPTURED], PLAIN_LAYERS), Side([UNCAPTURED])),
    "onednn": (
        ["W2"],
        *(Side([UNCAPTURED, f"experiment.kernels={x}"]) for x in ("blas", "onednn")),
    ),
    "gru": (["W5"], Side(replacements={"FastGru": install.GruCell}), Side()),
    "spectra": (["orchard"], Side(replacements={"suits_spectra": never}), Side()),
    "malloc": (["uncaptured"], Side(tunables=""), Side()),
}


def serve(pipe, overrides, replacements):
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch.object(install, name, replacement))
        trainer = make_trainer(*overrides, "experiment.precision=fp32")
    while pipe.recv():
        pipe.send(iterate(trainer, time.process_time))


@contextmanager
def in_a_process(name, side):
    """Gives a function that trains an iteration there. malloc's settings are a whole process's."""
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    given = [*PATH_WORKLOADS[name], *side.overrides, *shrunk()]
    with patch.dict(os.environ, GLIBC_TUNABLES=side.tunables):
        context.Process(target=serve, args=(far_end, given, side.replacements)).start()
    far_end.close()

    def next_row():
        pipe.send(True)
        return pipe.recv()

    with pipe:
        yield next_row
        pipe.send(False)


@part(PATHS)
def fast_paths(paths):
    """An iteration's processor time without each fast path, over that with it."""
    for path in paths:
        names, off, on = PATHS[path]
        for name in names:
            with in_a_process(name, off) as slow, in_a_process(name, on) as fast:
                rounds = in_turns(
                    [slow, fast], options.rounds, warm_up=sized(6 if name == "W6" else 3, 0)
                )
            peaks = (f"{row['memory/rss_peak'] / MIB:.0f}" for row in rounds[-1])
            yield {
                "Path": path,
                "On": name,
                "Gain": f"{median(b['fps'] / a['fps'] for a, b in rounds):.2f}×",
                "MiB without; with": "; ".join(peaks),
            }
