"""Ended runs with chosen settings and returns."""

from marltui.config.composing.compose import compose
from marltui.runs.state.changes import Steering
from marltui.runs.state.checkpoints import STEERING
from marltui.runs.storage.files import write_record
from tests.support import stored_run


def scored_run(name, returns, *overrides, group="red", rival="blue", frames=100, **options):
    """Its group has these returns, one an iteration, and the rival their opposites."""
    rows = [
        {"frames": n * frames}
        | ({} if x is None else {f"return/{group}": x, f"return/{rival}": -x})
        for n, x in enumerate(returns, 1)
    ]
    run = stored_run(name, rows, groups={group: ["a"], rival: ["b"]}, **options)
    configure(run, compose(overrides))
    return run


def seeds(name, scores, *overrides):
    """A run for each score, which it reaches in its second iteration."""
    return [
        scored_run(f"{name}-{seed}", [0, score], f"seed={seed}", *overrides)
        for seed, score in enumerate(scores)
    ]


def scored_sweep(name, *variants):
    """Each variant is its overrides, and its scores."""
    runs = []
    for overrides, scores in variants:
        for seed, score in enumerate(scores):
            swept = [*overrides, f"seed={seed}"]
            runs.append(run := scored_run(f"{name}-{len(runs)}", [0, score], *swept))
            run.write_manifest(run.manifest().model_copy(update={"sweep": name, "swept": swept}))
    return runs


def configure(run, config):
    run.write_config(config.plain())
    run.write_launch_config(config.plain())
    run.write_manifest(run.manifest().model_copy(update={"task": config.task.name}))


def checkpointed(name, trainer):
    """With a checkpoint of the trainer as it is."""
    from marltui.learner.checkpoints.serialization import save_state

    agents = trainer.collector.env.agents

    def write(folder):
        save_state(trainer.state_dict(), folder)
        write_record(
            folder / STEERING, Steering(config=trainer.config.plain(), changes=[], agents=agents)
        )

    run = stored_run(name, groups={n: list(g.spec.agents) for n, g in trainer.algorithms.items()})
    configure(run, trainer.config)
    run.checkpoints.add(write, iteration=0, frames=0, reason="manual", metrics_segment=0)
    return run
