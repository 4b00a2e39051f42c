"""Which fast paths a machine gets, and putting them into a group."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

import torch
from torch import nn

from marltui.learner.acceleration.capture import Capturer
from marltui.learner.acceleration.dense import FastMlp, FastTanh
from marltui.learner.acceleration.gru import FastGru
from marltui.learner.acceleration.precision import Bf16Conv2d, Bf16Linear
from marltui.learner.acceleration.rollout import OnDeviceCollector
from marltui.learner.acceleration.spectral import SpectralConv2d, suits_spectra
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.collection import Actor, Carried, Collector
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.models.recurrent import GruCell
from marltui.runs.state.records import Kernels, Machine

# Compiling a tape takes about a second, which a run that ends sooner than this wouldn't win back.
UPDATES_BEFORE_TAPES = 64


def best_kernels() -> Kernels:
    """By capability: a measurement would have two runs of one seed round differently.

    MKL, behind torch's own products, leaves an AMD processor's AVX-512 unused. With AVX2 alone,
    oneDNN is no faster.
    """
    with suppress(OSError):
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
        if wide and "AuthenticAMD" in Path("/proc/cpuinfo").read_text() and has_onednn():
            return "onednn"
    return "blas"


def has_onednn() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def accelerate(
    algorithm: Algorithm,
    machine: Machine,
    notify: Callable[[str], None],
    uncapturable: Sequence[str],
) -> None:
    """`uncapturable` names the callbacks whose loss terms have to run in Python every time."""
    for module in algorithm.modules.values():
        for network in {module.network, module.target}:
            swap_layers(network, machine.kernels, bf16=machine.precision == "bf16")
    capture = algorithm.experiment.capture
    uncapturable = [*([] if algorithm.capturable else [type(algorithm).__name__]), *uncapturable]
    if capture == "auto":
        # A capture would leave out whatever a user's module does in Python.
        capture = machine.kernels != "plain" and not _has_foreign_layers(algorithm)
    elif capture and uncapturable:
        notify(f"{uncapturable[0]} doesn't say `capturable = True`, so it isn't captured.")
    if capture and algorithm.capturable:
        _capture_steps(algorithm, notify, updates=not uncapturable)


def swap_layers(network: nn.Module, kernels: Kernels, bf16: bool = False) -> None:
    """Only classes change, so weights keep their names. A user's own modules are left alone."""
    swaps: dict[type, type] = {}
    if kernels != "plain":
        swaps |= {GruCell: FastGru, nn.Sequential: FastMlp, nn.Tanh: FastTanh}
    if bf16:
        swaps |= {nn.Linear: Bf16Linear, nn.Conv2d: Bf16Conv2d}
    for path, module in network.named_modules():
        # The unrolled GRU takes its cell's weights as they are.
        if ".own" in path or path.endswith("from_hidden"):
            continue
        if type(module) is nn.Conv2d and kernels != "plain" and suits_spectra(module):
            module.__class__ = SpectralConv2d
            cast(SpectralConv2d, module).bf16 = bf16
        elif type(module) in swaps:
            module.__class__ = swaps[type(module)]
        if isinstance(module, FastMlp | FastGru | SpectralConv2d):
            module.onednn = kernels == "onednn" and has_onednn()


def make_collector(
    env: GroupedEnv, actors: Mapping[str, Actor], carried: Carried | None = None
) -> Collector:
    """For groups that have been accelerated."""
    groups = {
        name: x
        for name, x in actors.items()
        if isinstance(x, Algorithm) and isinstance(x.run_step, Capturer) and x.device == env.device
    }
    if len(groups) < len(actors):
        return Collector(env, actors, carried)
    capturer = Capturer(
        env.device,
        lambda: [*map(_layout, groups.values())],
        cast(Capturer, next(iter(groups.values())).run_step).give_up,
        lambda: any(map(_is_due, groups.values())),
    )
    return OnDeviceCollector(env, groups, carried, capturer)


def _is_due(algorithm: Algorithm) -> bool:
    pays = algorithm.updates > UPDATES_BEFORE_TAPES and algorithm.keeps_its_captures
    return algorithm.device.type == "cuda" or (algorithm.device.type == "cpu" and pays)


def _layout(algorithm: Algorithm) -> object:
    modules = (module.layout for module in algorithm.modules.values())
    peers = ((x.policy.layout, x.captured_settings) for x in algorithm.peers.acting)
    return algorithm.updater.pieces, algorithm.captured_settings, *modules, *peers


def _capture_steps(algorithm: Algorithm, notify: Callable[[str], None], updates: bool) -> None:
    layout = partial(_layout, algorithm)

    def capturer(step: str) -> Capturer:
        return Capturer(
            algorithm.device, layout, partial(give_up, step), partial(_is_due, algorithm)
        )

    def give_up(step: str, cause: str) -> None:
        algorithm.updater.clear_gradients()
        notify(
            f"Group {algorithm.spec.name}'s {step} can't be captured, so it runs slower: {cause}"
        )

    if updates:
        algorithm.updater.run_step = capturer("update")
    if not algorithm.experiment.collect_with_grad:
        algorithm.run_step = capturer("policy step")
    # A pass that can't be captured is a small part of the time, and not worth a notice.
    algorithm.run_pass = Capturer(
        algorithm.device, layout, lambda cause: None, partial(_is_due, algorithm)
    )


def _has_foreign_layers(algorithm: Algorithm) -> bool:
    layers = (layer for module in algorithm.modules.values() for layer in module.network.modules())
    packages = {type(layer).__module__.partition(".")[0] for layer in layers}
    return not packages <= {"marltui", "torch", "torchrl"}
