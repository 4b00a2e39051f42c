"""Driving the dashboard, and run folders in every state, written by the real writers."""

import asyncio
import math
import os
import random
import time
from contextlib import asynccontextmanager

from textual import events
from textual.geometry import Size

from marltui.config.commands import Set, Share
from marltui.hardware.gpus import GpuMemory
from marltui.hardware.host import HostMemory
from marltui.hardware.readings import READINGS, Readings
from marltui.runs.control.lifecycle import (
    Lifecycle,
    Training,
)
from marltui.runs.history.events import Event
from marltui.runs.state.changes import Change
from marltui.runs.state.findings import Finding
from marltui.runs.state.forecast import Forecast
from marltui.runs.state.records import GroupProgress, Machine
from marltui.runs.storage.files import write_record
from marltui.runs.storage.lock import take_lock
from marltui.tui.app import Dashboard
from tests.support import stored_run, until

GIB = 2**30
NOON = 1_800_014_400.0
TWO_GROUPS = {"red": ["red_0", "red_1", "red_2"], "blue": ["blue_0"]}
SATURATED = Finding(
    rule="saturated",
    severity="error",
    group="red",
    subject="policy.encoder.0",
    message="96% of its units are saturated, so next to no gradient reaches the encoder.",
    fix="Scale the pixels, and put a LayerNorm before the activation.",
)


def screen_text(app):
    """What the user sees."""
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def see(app, text):
    try:
        await until(lambda: text in screen_text(app))
    except AssertionError:
        raise AssertionError(f"{text!r} never showed on:\n{screen_text(app)}") from None


async def press(app, *keys):
    """In one burst, as over a slow link. Returns once they have been handled and drawn."""
    for key in keys:
        app.post_message(events.Key("space" if key == " " else key, key if len(key) == 1 else None))
    await drawn(app)


async def drawn(app):
    done = asyncio.Event()
    app.call_later(app.call_later, done.set)  # behind the frame that the keys ask for
    while not (done.is_set() or app.fault):
        await asyncio.sleep(0)
    assert app.fault is None


async def settled(app):
    """The screen, once everything on it has been read."""
    session = app.session
    await session.screen.refresh()
    session.paint(patient=False)
    while session.screen.lacks_data:
        await session.screen.refresh()
        session.paint(patient=False)
    await until(lambda: session.dialog is None or session.dialog.ready)
    await drawn(app)
    return screen_text(app)


@asynccontextmanager
async def dashboard(run=None, size=(80, 24), **options):
    app = Dashboard(run, **options)
    async with app.run_test(size=size):
        await until(lambda: app.session.readings)
        await settled(app)
        yield app


async def resize(app, size):
    if app.session.surface.size != size:
        app.post_message(events.Resize(Size(*size), Size(*size)))
        await until(lambda: app.session.surface.size == size)


async def after(app, *keys):
    await press(app, *keys)
    return await settled(app)


def history(groups, values=(1.0, 2.0, 4.0)):
    keys = ("return/{}", "loss/{}/objective", "loss/{}/critic", "grad_norm/{}")
    return [
        {key.format(group): value * (n + 1) for n, group in enumerate(groups) for key in keys}
        for value in values
    ]


def update_progress(run, **fields):
    run.write_progress(run.progress().model_copy(update=fields))


def readings_of(host_name, pid=4242):
    gpus = [
        GpuMemory(0, "GPU-0", "Test GPU", 9 * GIB, 24 * GIB, None, {pid: 2 * GIB}, 0.87, 61),
        GpuMemory(1, "GPU-1", "Test GPU", GIB // 2, 24 * GIB, None, {}, 0.0, 34),
    ]
    return Readings(
        host_name=host_name,
        time=time.time(),
        memory=HostMemory(40 * GIB, 128 * GIB, None),
        gpus=gpus,
        cores=32,
        busy=0.25,
        disk_used=700 * GIB,
        disk_total=1000 * GIB,
    )


def on_this_host(run, gpu_uuid):
    """Live by its lock, with this process for a learner. Returns the lock, to close."""
    run.write_lifecycle(Lifecycle(Training(learner_pid=os.getpid())))
    update_progress(run, machine=_on_gpu(gpu_uuid))
    return os.fdopen(take_lock(run.lock_path))


def _on_gpu(uuid):
    return Machine(
        train_device="cuda:0", sampling_device="cpu", precision="fp32", threads=1, gpu_uuid=uuid
    )


def on_another_host(run, **progress):
    """Live by its heartbeat, on node-1's first GPU."""
    run.write_lifecycle(Lifecycle(Training(learner_pid=4242), host="node-1"))
    update_progress(run, machine=_on_gpu("GPU-0"), **progress)
    write_record(run.path / READINGS, readings_of("node-1"))
    return run


def _row(iteration, noise, pace, dying):
    learned = 1 - math.exp(-iteration * pace / 25)
    row = {"frames": iteration * 3000, "time": iteration * 2.5, "memory/rss": 1.5 * GIB}
    row |= {"memory/gpu_reserved": 5 * GIB, "time/collect": 1.0}
    for sign, (group, agents) in zip((1, -1), TWO_GROUPS.items(), strict=True):
        returns = {f"return/{group}/{a}": sign * 20 * learned + noise.gauss(0, 1) for a in agents}
        row |= {f"return/{group}": sum(returns.values()) / len(agents), **returns}
        row[f"loss/{group}/objective"] = noise.gauss(-0.01, 0.002)
        row[f"loss/{group}/critic"] = 9 * (1.1 - learned) * noise.uniform(0.9, 1.1)
        row[f"grad_norm/{group}"] = 30 if iteration == 20 else noise.uniform(1, 3)
        row[f"time/train/{group}"] = 0.5 * len(agents)
        for layer in ("policy.encoder.0", "policy.head.0", "critic.mlp.0"):
            dead = dying and group == "red" and "encoder" in layer and iteration > 15
            row[f"layer/{group}/{layer}/update_ratio"] = 0.03 / math.sqrt(iteration)
            row[f"layer/{group}/{layer}/grad_norm"] = 1e-6 if dead else 0.5
            row[f"layer/{group}/{layer}/saturated"] = 0.96 if dead else 0.05
    return row


def trained_run(name, created=1.0, pace=1.0, dying=False, lr=3e-4, **ending):
    """Sixty iterations of two groups, with a spike, a change, events, a log and checkpoints."""
    noise = random.Random(name)
    rows = [_row(iteration, noise, pace, dying) for iteration in range(1, 61)]
    run = stored_run(name, rows, created=created, groups=TWO_GROUPS, **ending)
    # A few settings of its own, so that the snapshots don't follow the defaults.
    config = {
        "seed": 0,
        "task": {"name": "vmas/simple_tag", "max_steps": 100},
        "algorithm": {"name": "mappo", "entropy_coef": 0.0, "clip_epsilon": 0.2},
        "model": {"name": "mlp", "num_cells": [256, 256]},
        "critic_model": {"name": "mlp"},
        "groups": {},
        "launcher": {"name": "local"},
        "schedule": [],
        "experiment": {"lr": 1e-3, "gamma": 0.9, "max_n_iters": 100},
    }
    run.write_launch_config(config)
    run.write_config(config | {"experiment": config["experiment"] | {"lr": lr}})
    groups = {
        group: GroupProgress(
            agents=agents,
            share_policy_params=group == "blue",
            policy_parameters=70_000 * len(agents),
            policy_bytes=1_120_000 * len(agents),
            last_return=rows[-1][f"return/{group}"],
            return_trend=[row[f"return/{group}"] for row in rows[::3]],
            snd=0.2 * (group == "red"),
            distances=[[0, 0.1, 0.3], [0.1, 0, 0.2], [0.3, 0.2, 0]] if group == "red" else None,
        )
        for group, agents in TWO_GROUPS.items()
    }
    for iteration, reason in ((30, "change"), (60, "interval")):
        run.checkpoints.add(
            lambda folder: None,
            iteration=iteration,
            frames=iteration * 3000,
            reason=reason,
            metrics_segment=0,
            returns={group: rows[iteration - 1][f"return/{group}"] for group in TWO_GROUPS},
        )
    for saved in run.checkpoints.saved():
        write_record(saved.path / "checkpoint.json", saved.model_copy(update={"created": NOON}))
    changes = [
        Change(iteration=30, command=Share(sharing=False, group="red"), undo="0001-i30"),
        Change(iteration=45, command=Set(values={"experiment.lr": lr})),
    ]
    on_gpu = {"base": GIB, "weights": GIB // 2, "optimizer": GIB, "activations": 3 * GIB}
    memory = Forecast(
        host_peak=2 * GIB,
        gpu_peak=sum(on_gpu.values()),
        host={"base": GIB // 2, "batch": 3 * GIB // 2},
        gpu=on_gpu,
        host_room=90 * GIB,
        gpu_room=21 * GIB,
    )
    update_progress(
        run,
        groups=groups,
        changes=changes,
        memory=memory,
        findings=[SATURATED] * dying,
        frames=180_000,
        total_iterations=100,
        saved_iteration=60,
        fps=1200.0,
        seconds_left=100.0,
    )
    for iteration, kind, message in (
        (0, "started", "training on cuda:0, from scratch"),
        *[(18, "finding", str(SATURATED))] * dying,
        (30, "applied", "share off for red: red now unshared"),
        (60, "checkpoint", "saved 0002-i60"),
    ):
        run.events.append(
            Event(time=NOON + iteration, iteration=iteration, kind=kind, message=message)
        )
    run.log_path.write_text("".join(f"line {number} of the log\n" for number in range(1, 81)))
    return run
