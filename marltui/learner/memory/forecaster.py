"""The groups' needs added up by device, set against its room, and what to change if it is short."""

import math
import traceback
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil
import torch

from marltui import formatting
from marltui.config.schema import Config, shaping
from marltui.errors import UsageError
from marltui.hardware.cgroup import memory_limit
from marltui.hardware.gpus import read_gpus
from marltui.learner.acceleration.capture import MOST_BYTES
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.machine import Placement, gpus_present, group_devices, place
from marltui.learner.memory.needs import Needs, needs_of, weight_bytes
from marltui.runs.state.forecast import PARTS, Forecast, Plan, Side

# Torch's kernels and scratch space, and the writers of checkpoints, which load on their first use.
LOADED_LATER = 80 * 2**20
# The same for CUDA's libraries, on the host.
LOADED_FOR_CUDA = 2**30
# Of what an update frees, malloc keeps the first so many bytes, or this share if that is more.
ALWAYS_KEPT, SHARE_KEPT = 96 * 2**20, 0.2
# A change that saves less isn't worth naming.
WORTHWHILE = 0.9
# Past so many times the room, neither swap nor a forecast's error would save a run.
HOPELESS = 4
# With its replay, a run may take this share of what is free on a GPU, which others use too.
GPU_SHARE = 0.5
IMAGE_SIZED = 32 * 32 * 3


def held_now() -> int:
    """By this process and its env workers."""
    process = psutil.Process()
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))


class Forecaster:
    def __init__(
        self,
        placement: Placement,
        specs: Mapping[str, GroupSpec],
        views: Mapping[str, View],
        base: int,
        envs_on_gpu: int,
    ) -> None:
        """`base` is what the libraries and the envs hold on the host."""
        self._envs_on_gpu = envs_on_gpu
        self._placement, self._specs, self._views, self._base = placement, specs, views, base
        self._last: tuple[str, dict[str, Needs]] | None = None

    def plan(self, config: Config) -> Plan:
        needs = self._needs(config)
        memory = self._add_up(needs, self._placement, group_devices(config))
        return Plan(
            groups={name: each.plan for name, each in needs.items()},
            memory=memory,
            shared=self.forecast(config.with_experiment(share_policy_params=True)),
            unshared=self.forecast(config.with_experiment(share_policy_params=False)),
            warnings=self.warnings(config, memory) + self._about_the_state(config, needs),
        )

    def consult(self, config: Config) -> tuple[Forecast | None, list[str]]:
        """For a run that is live. A model that can't be planned may still train."""
        try:
            forecast = self.forecast(config)
            return forecast, self.warnings(config, forecast)
        except Exception:
            traceback.print_exc()
            return None, []

    def refuse_the_hopeless(self, config: Config) -> None:
        """Replay fills slowly and can be put on the disk later, and a GPU takes smaller pieces."""
        forecast, warnings = self.consult(config)
        if forecast and forecast.host_room:
            needed = forecast.host_peak - forecast.host["replay"] + forecast.gpu.get("batch", 0)
            if needed > HOPELESS * (forecast.host_room + (forecast.gpu_room or 0)):
                raise UsageError(" ".join(warnings))

    def place_replay(self, config: Config) -> str | None:
        """Under `auto`, replay goes to the networks' GPU if that has room. Returns it if so."""
        on_gpu = self._placement._replace(buffer=self._placement.train)
        if (
            config.experiment.buffer_device != "auto"
            or on_gpu.train == "cpu"
            or group_devices(config)
        ):
            return None
        with suppress(Exception):  # a model that can't be planned may still train
            forecast = self._add_up(self._needs(config), on_gpu, {})
            if forecast.gpu["replay"] and forecast.gpu_peak <= GPU_SHARE * (forecast.gpu_room or 0):
                self._placement = on_gpu
                return on_gpu.buffer
        return None

    def forecast(self, config: Config) -> Forecast:
        on_disk = config.experiment.buffer_device == "disk"
        placement = self._placement._replace(buffer="disk") if on_disk else self._placement
        return self._add_up(self._needs(config), placement, group_devices(config))

    def warnings(self, config: Config, forecast: Forecast) -> list[str]:
        if not forecast.overfull:
            return []
        others = {
            f"experiment.{key}={str(value).lower()}": self.forecast(
                config.with_experiment(**{key: value})
            )
            for key, value in _savings(config).items()
        }
        lines = []
        for device, (peak, room) in forecast.overfull.items():
            peaks = {k: x.sides[device].peak for k, x in others.items() if device in x.sides}
            ways = [
                f"{override} ({formatting.memory(smaller)})"
                for override, smaller in sorted(peaks.items(), key=lambda pair: pair[1])
                if smaller < WORTHWHILE * peak
            ]
            lines.append(
                f"This needs about {formatting.memory(peak)} of {device} memory, and there is room "
                f"for {formatting.memory(room)}. Try {', '.join(ways) or 'smaller networks'}."
            )
        return lines

    def _about_the_state(self, config: Config, needs: Mapping[str, Needs]) -> list[str]:
        shapes = {shape for spec in self._specs.values() for shape in spec.state.values()}
        if sum(map(math.prod, shapes)) < IMAGE_SIZED:
            return []
        specs = {name: replace(spec, state={}) for name, spec in self._specs.items()}
        views = {name: view._replace(state={}) for name, view in self._views.items()}
        try:
            without = needs_of(config, specs, views)
        except UsageError:  # such as a CNN, which needs the state's image
            return []
        now, then = (
            sum(sum(x.plan.parameters.values()) - x.plan.policy_parameters for x in each.values())
            for each in (needs, without)
        )
        if then > now / 2:
            return []
        sizes = " and ".join("×".join(map(str, shape)) for shape in shapes)
        return [
            f"The env's state is {sizes}, so the critics and mixers have {now:,} parameters. With "
            f"task.use_state=false they take the agents' observations, and have {then:,}."
        ]

    def _needs(self, config: Config) -> dict[str, Needs]:
        shape = shaping(config)
        if self._last is None or self._last[0] != shape:  # most changes leave it as it is
            self._last = shape, needs_of(config, self._specs, self._views)
        return self._last[1]

    def _add_up(
        self, needs: Mapping[str, Needs], placement: Placement, elsewhere: Mapping[str, str]
    ) -> Forecast:
        """Groups train one after another, so only each device's largest update counts."""
        _, sampling, buffer = placement
        gpus = [
            x for x in dict.fromkeys([*placement, *elsewhere.values()]) if x not in ("cpu", "disk")
        ]
        parts = defaultdict[str, Counter[str]](Counter)
        passing = defaultdict[str, list[Counter[str]]](list)
        parts["cpu"]["base"] = self._base + LOADED_LATER + bool(gpus) * LOADED_FOR_CUDA
        parts[sampling]["base"] += self._envs_on_gpu * (sampling != "cpu")
        for name, each in needs.items():
            train = elsewhere.get(name, placement.train)
            parts[train].update(weights=each.weights, optimizer=2 * each.trained)
            parts[sampling]["batch"] += each.batch
            parts[train]["batch"] += 2 * each.recent  # as the next is taken
            parts[train]["activations"] += each.passes
            parts[buffer]["replay"] += each.replay
            if each.captured and each.update <= MOST_BYTES["cpu" if train == "cpu" else "cuda"]:
                parts[train]["activations"] += each.update  # a capture keeps its own
            # Gradients, and the copy of the weights that update ratios are measured against.
            training = Counter(
                optimizer=2 * each.trained, activations=max(each.update - each.trained, 0)
            )
            training["batch"] = each.batch if train != sampling and not each.replay else 0
            passing[train].append(training)
            passing[sampling].append(Counter(batch=each.batch))  # as it is laid out
        for device, candidates in passing.items():
            parts[device] += (largest := max(candidates, key=lambda each: each.total()))
            if device == "cpu":
                freed = largest.total()
                parts[device]["base"] += max(min(freed, ALWAYS_KEPT), round(SHARE_KEPT * freed))

        def side(device: str) -> Side:
            own = {part: parts[device][part] for part in PARTS}
            return Side(parts=own, peak=sum(own.values()), room=_room_on(device))

        host, first = side("cpu"), side(gpus[0]) if gpus else Side(parts={}, peak=0, room=None)
        return Forecast(
            host_peak=host.peak,
            gpu_peak=first.peak,
            host=host.parts,
            gpu=first.parts,
            host_room=host.room,
            gpu_room=first.room,
            gpu_name=next(iter(gpus), None),
            further_gpus={gpu: side(gpu) for gpu in gpus[1:]},
        )


def require_room_for_weights(config: Config, specs: Mapping[str, GroupSpec]) -> None:
    """Before they are allocated, which the kernel might answer by killing someone else's run."""
    sizes, elsewhere = Counter[str](), group_devices(config)
    for name, size in weight_bytes(config, specs).items():
        sizes[elsewhere.get(name, place(config).train)] += size
    for device, size in sizes.items():
        if (room := _room_on(device)) is not None and size > room:
            raise UsageError(
                f"The networks' weights alone take {formatting.memory(size)}, and {device} "
                f"has room for {formatting.memory(room)}. `marltui plan` shows what to change."
            )


def _savings(config: Config) -> dict[str, Any]:
    smaller = (
        "on_policy_minibatch_size",
        "off_policy_train_batch_size",
        "on_policy_collected_frames_per_batch",
        "off_policy_collected_frames_per_batch",
        "off_policy_memory_size",
    )
    quartered = {key: max(getattr(config.experiment, key) // 4, 1) for key in smaller}
    return {"share_policy_params": True, "buffer_device": "disk"} | quartered


def _room_on(device: str) -> int | None:
    """None for a GPU that isn't here, as on a login node."""
    if device == "cpu":
        room = psutil.virtual_memory().available + held_now()
        return min(room, memory_limit() or room)
    if (gpu := torch.device(device)).index >= gpus_present():
        return None
    if reserved := torch.cuda.memory_reserved(gpu):
        return torch.cuda.mem_get_info(gpu)[0] + reserved
    # Asking CUDA would make a context there, which takes room, and fails on a full GPU.
    uuid = f"GPU-{torch.cuda.get_device_properties(gpu).uuid}"
    readings = (x for x in read_gpus() if x.uuid == uuid)
    return next((x.total - x.used for x in readings if x.total and x.used is not None), None)
