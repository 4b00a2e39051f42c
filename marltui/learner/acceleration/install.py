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
from marltui.learner.acceleration.rollout import UnattendedCollector
from marltui.learner.acceleration.spectral import SpectralConv2d, suits_spectra
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.collection import Actor, Carried, Collector
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.models.recurrent import GruCell
from marltui.runs.records import Kernels, Machine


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
    group: Algorithm, machine: Machine, notify: Callable[[str], None], uncapturable: Sequence[str]
) -> None:
    """`uncapturable` names the callbacks whose loss terms have to run in Python every time."""
    for module in group.modules.values():
        for network in {module.network, module.target}:
            swap_layers(network, machine.kernels, bf16=machine.precision == "bf16")
    capture = group.experiment.capture
    uncapturable = [*([] if group.capturable else [type(group).__name__]), *uncapturable]
    if capture == "auto":
        # A capture would leave out whatever a user's module does in Python.
        capture = machine.kernels != "plain" and not _has_foreign_layers(group)
    elif capture and uncapturable:
        notify(f"{uncapturable[0]} doesn't say `capturable = True`, so it isn't captured.")
    if capture and group.capturable:
        _capture_steps(group, notify, updates=not uncapturable)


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
    # If it gives up, so will the policy's own capture, which tells the user.
    capturer = Capturer(env.device, lambda: [*map(_layout, groups.values())], lambda cause: None)
    return UnattendedCollector(env, groups, carried, capturer)


def _layout(group: Algorithm) -> object:
    modules = (module.layout for module in group.modules.values())
    return group.updater.pieces, group.captured_settings, *modules


def _capture_steps(group: Algorithm, notify: Callable[[str], None], updates: bool) -> None:
    layout = partial(_layout, group)

    def give_up(step: str, cause: str) -> None:
        group.updater.clear_gradients()
        notify(f"Group {group.spec.name}'s {step} can't be captured, so it runs slower: {cause}")

    if updates:
        group.updater.run_step = Capturer(group.device, layout, partial(give_up, "update"))
    if not group.experiment.collect_with_grad:
        group.run_step = Capturer(group.device, layout, partial(give_up, "policy step"))


def _has_foreign_layers(group: Algorithm) -> bool:
    layers = (layer for module in group.modules.values() for layer in module.network.modules())
    packages = {type(layer).__module__.partition(".")[0] for layer in layers}
    return not packages <= {"marltui", "torch", "torchrl"}
