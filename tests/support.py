"""Shared by the tests: small runs, the installed command, and waiting on conditions."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

from marltui.config.composing.compose import compose
from marltui.runs.control.lifecycle import (
    Ended,
    Lifecycle,
)
from marltui.runs.history.metrics import MetricWriter
from marltui.runs.home import make_run_folder
from marltui.runs.state.identity import new_identity
from marltui.runs.state.records import Ending, GroupProgress, Manifest, Progress, State

PATIENCE_SECONDS = 120
# Agents that share a policy and see the same then act alike.
NO_IDS = "experiment.observe_agent_id=false"

SMALL_BATCHES = [
    "experiment.on_policy_collected_frames_per_batch=16",
    "experiment.on_policy_n_envs_per_worker=4",
    "experiment.on_policy_minibatch_size=8",
    "experiment.on_policy_n_minibatch_iters=2",
    "experiment.off_policy_collected_frames_per_batch=16",
    "experiment.off_policy_n_envs_per_worker=4",
    "experiment.off_policy_train_batch_size=8",
    "experiment.off_policy_sequence_length=3",
    "experiment.off_policy_n_optimizer_steps=2",
    "experiment.distill_steps=20",
    "experiment.threads=1",
    "experiment.train_device=cpu",
    "experiment.precision=fp32",
    "experiment.final_episodes=10",
]
# Two groups, and an episode in each iteration of about a fifth of a second.
TINY = ["task.max_steps=4", "model.num_cells=[16]", "critic_model.num_cells=[16]", *SMALL_BATCHES]

EXAMPLES = Path(__file__).parents[1] / "examples"


def game(name, family="pettingzoo"):
    """The overrides for an env in `tests/games`."""
    file = Path(__file__).parent / "games" / f"{family}_games.py"
    return [f"task={family}/custom", f"task.env={file}:{name}"]


DUEL = [*game("Duel"), "task.group_map={red:[agent_0],blue:[agent_1]}"]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


async def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.05)
    return result


def marltui(*arguments, expect=0):
    command = [sys.executable, "-m", "marltui", *map(str, arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def marltui_json(*arguments, expect=0):
    def refuse(constant):
        raise AssertionError(f"{constant} isn't strict JSON")

    return json.loads(marltui(*arguments, "--json", expect=expect).stdout, parse_constant=refuse)


def learning_only(row):
    """A row of metrics without those that depend on the machine's load."""
    return {k: v for k, v in row.items() if not k.startswith(("time", "fps", "memory/"))}


def stored_run(name, rows=(), state=State.FINISHED, error=None, created=1.0, groups=None):
    """An ended run with a given history, written by the real writers but without a learner."""
    run = make_run_folder(name)
    run.mailbox.create()
    run.write_config(compose(TINY).model_dump(mode="json"))
    run.write_lifecycle(
        Lifecycle(Ended(Ending(state=state, error=error)), host="node-1", heartbeat=0)
    )
    writer = MetricWriter(run.metrics_path)
    for iteration, row in enumerate(rows, 1):
        writer.append(iteration, row)
    progress = {
        group: GroupProgress(agents=agents, share_policy_params=True, policy_parameters=100)
        for group, agents in (groups or {"red": ["red_0", "red_1"]}).items()
    }
    run.write_progress(Progress(attempt=1, ready=True, iteration=len(rows), groups=progress))
    run.write_manifest(
        Manifest(
            identity=new_identity(),
            created=created,
            task="vmas/simple_tag",
            algorithm="mappo",
            command_line=[],
            working_directory=str(run.path),
        )
    )
    return run
