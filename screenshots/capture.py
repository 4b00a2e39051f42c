"""Regenerate the pictures in this folder from real runs. Takes about five minutes on two cores.

With `SCREENSHOT_RUNS` naming a folder, the runs are kept there, and used again the next time.
"""

import asyncio
import os
import tempfile
from pathlib import Path

from svg import to_svg

from marltui.client.commands import carry_out
from marltui.client.launch import launch
from marltui.client.studies import watch
from marltui.client.sweep import launch_sweep
from marltui.config.commands import Checkpoint, Kill, Pause, Resume, Share
from marltui.config.composing.compose import compose
from marltui.config.composing.sweep import expand
from marltui.runs.home import all_runs, find_run, home
from marltui.studies.start_search import start_search
from marltui.tui.app import Dashboard

HERE = Path(__file__).parent
LARGE, SMALL = (124, 38), (80, 24)
BATCH = {
    "collected_frames_per_batch": 24,
    "n_envs_per_worker": 2,
    "minibatch_size": 2,
    "n_minibatch_iters": 1,
}
# Small batches, and raw pixels into an unguarded encoder, so that it saturates.
ORCHARD = [
    "experiment.loggers=[]",
    "model.guard_encoder=false",
    "model.scale_pixels=false",
    "task.max_steps=48",
    "experiment.max_n_iters=8",
    "experiment.share_policy_params=true",
    "experiment.train_device=cpu",
    "experiment.evaluation=false",
    *(f"experiment.on_policy_{key}={value}" for key, value in BATCH.items()),
]
STUDY = [
    "algorithm=mappo,ippo",
    "task=vmas/navigation",
    "seed=range(3)",
    "experiment.max_n_iters=20",
]
SEARCH = [
    "task=vmas/navigation",
    "experiment.max_n_iters=36",
    "experiment.lr=tag(log,interval(3e-5,3e-3))",
    "algorithm.entropy_coef=tag(log,interval(1e-4,1e-1))",
]
MARKING = ["/", *"tag", "enter", "*", "escape"]


def opening(run):
    return ["/", *run, "enter", "enter"]


# Its size, the keys that lead to it, words that show once it is ready, and any sweep to start in.
SHOTS = {
    "overview": (LARGE, opening("calm-otter"), "grad norm"),
    "overview-80x24": (SMALL, opening("calm-otter"), "grad norm"),
    "runs": ((124, 30), MARKING, "return/adversary"),
    "runs-80x24": (SMALL, [], "Host"),
    "overlay": (LARGE, [*MARKING, "o"], "return/agent"),
    "chart": (SMALL, [*opening("calm-otter"), "z", "left", "shift+left"], "cursor at"),
    "metrics-light": (LARGE, ["t", *opening("calm-otter"), "6", "/", *"adversary", "enter"], "of"),
    "agents": (SMALL, [*opening("calm-otter"), "2"], "diversity"),
    "health": (LARGE, [*opening("orchard"), "7"], "Layer"),
    "system": (SMALL, [*opening("calm-otter"), "8"], "% of"),
    "checkpoints": (SMALL, [*opening("calm-otter"), "9"], "Reason"),
    "sharing": (SMALL, [*opening("calm-otter"), "s"], "parameters"),
    "edit": (SMALL, [*opening("calm-otter"), "e"], "experiment.lr"),
    "undo": (SMALL, [*opening("calm-otter"), "u"], "before"),
    "new-run": (SMALL, ["n", *"navi", "tab", "down", *"ipp", "tab"], "optimizer"),
    "sweep": ((124, 32), [], "what mattered", "rates"),
    "compare": ((124, 30), ["C"], "IQM", "study"),
    "episode": (SMALL, [*opening("calm-otter"), "w"], "▀"),
    "episode-orchard": (LARGE, [*opening("orchard"), "w"], "▀"),
}


def train_until(run, iteration):
    next(s for s in run.watch() if s.iteration >= iteration or s.state.ended)


def make_runs():
    """Two at a time. The one that is shown most is left paused."""
    one_thread = ["experiment.threads=1"]
    main = launch(compose(["experiment.max_n_iters=1000", *one_thread]), "calm-otter")
    orchard = compose([*ORCHARD, *one_thread], HERE.parent / "examples" / "orchard.yaml")
    launch(orchard, "orchard")
    train_until(main, 60)
    carry_out(main, Share(sharing=False, group="adversary"))
    for name, changed in (("bold-heron", "experiment.lr=3e-5"), ("keen-vole", "algorithm=ippo")):
        other = launch(compose([changed, "experiment.max_n_iters=40", *one_thread]), name)
        if name == "bold-heron":
            train_until(main, 160)
            carry_out(main, Checkpoint())
            carry_out(main, Pause())
    train_until(other, 40)
    frozen = ["task=vmas/navigation", "experiment.lr=1e-9", "experiment.max_n_iters=50"]
    train_until(sick := launch(compose([*frozen, *one_thread]), "tidy-newt"), 10)
    carry_out(sick, Pause())
    for run in launch_sweep(expand([*STUDY, *one_thread]), "study")[1]:
        train_until(run, 20)
    for _ in watch(start_search([*SEARCH, *one_thread], None, name="rates", trials=12, confirm=0)):
        pass


async def shoot(name, size, keys, awaited, sweep=None):
    app = Dashboard(sweep)
    async with app.run_test(size=size) as pilot:
        await pilot.pause(1)
        for key in keys:
            await pilot.press(key)
        async with asyncio.timeout(300):
            while True:
                await pilot.pause(0.5)
                rows = app.screen._compositor.render_strips()
                if awaited in "".join(row.text for row in rows) and app.session.readings:
                    break
        svg = to_svg([list(row) for row in rows])
        (HERE / f"{name}.svg").write_text(svg.replace(str(home()), "$MARLTUI_HOME"))


def main():
    os.environ |= {"TERM": "xterm-256color", "COLORTERM": "truecolor", "MARLTUI_THEME": "dark"}
    with tempfile.TemporaryDirectory() as scratch:
        kept = os.environ["MARLTUI_HOME"] = os.environ.get("SCREENSHOT_RUNS", scratch)
        try:
            if not all_runs():
                make_runs()
            carry_out(find_run("calm-otter"), Resume())
            for name, shot in SHOTS.items():
                asyncio.run(shoot(name, *shot))
        finally:
            for run in all_runs():
                if not run.status().state.ended:
                    carry_out(run, Kill() if kept == scratch else Pause(release=True))


if __name__ == "__main__":
    main()
