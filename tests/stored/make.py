"""Stores what a release wrote: `python make.py FOLDER`, with that release's marltui on the path.

FOLDER is named after the release, and gets an archive for each of its cases, and `interface.json`.
An archive is a run home. Its `afterwards.json` has the rows that the release gave when each run was
resumed. The host must be called node-1, as under `unshare --uts`.
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
SMALL = [
    "model.num_cells=[4]",
    "critic_model.num_cells=[4]",
    "experiment.on_policy_collected_frames_per_batch=8",
    "experiment.on_policy_n_envs_per_worker=2",
    "experiment.on_policy_minibatch_size=4",
    "experiment.on_policy_n_minibatch_iters=2",
    "experiment.off_policy_collected_frames_per_batch=8",
    "experiment.off_policy_n_envs_per_worker=2",
    "experiment.off_policy_train_batch_size=4",
    "experiment.off_policy_n_optimizer_steps=2",
    "experiment.distill_steps=2",
    "experiment.max_n_iters=2",
    "experiment.evaluation_interval=16",
    "experiment.evaluation_episodes=2",
    "experiment.threads=1",
    "experiment.train_device=cpu",
    "experiment.precision=fp32",
    "experiment.kernels=plain",
]
NAVIGATION = [
    "task=vmas/navigation",
    "task.n_agents=2",
    "task.collisions=false",
    "task.max_steps=3",
]
MORE = "experiment.max_n_iters=6"


def marltui(*words):
    command = [sys.executable, "-m", "marltui", *map(str, words)]
    return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL)


def launch(name, *overrides, manner="--wait"):
    chosen = tuple(each.partition("=")[0] + "." for each in overrides)
    small = [each for each in SMALL if not each.startswith(chosen)]
    marltui("launch", "--name", name, manner, *small, *overrides)


def off_policy():
    prioritised = "experiment.off_policy_use_prioritized_replay_buffer=true"
    launch("qmix", "algorithm=qmix", *NAVIGATION, prioritised)
    launch("maddpg", "algorithm=maddpg", *NAVIGATION)


def recurrent():
    lstm = ["model=lstm", "model.hidden_size=4", "model.mlp_num_cells=[4]"]
    launch("recurrent", *NAVIGATION, *lstm, "schedule=[{iteration:4,share:false}]")


def steered():
    launch("steered", "task.max_steps=3")
    marltui("share", "steered", "off", "--group", "adversary")
    marltui("set", "steered", "algorithm.entropy_coef=0.01", "--group", "agent")
    marltui("rollback", "steered")
    marltui("freeze", "steered", "--group", "agent")
    more = ["experiment.gamma=0.8", "experiment.max_n_iters=3"]
    marltui("fork", "steered", *more, "--name", "forked", "--wait")


def dico():
    launch("dico", *NAVIGATION, "model=dico", "model.num_cells=[4]", "model.desired_snd=3")


def own_env():
    launch("own-env", "task=pettingzoo/custom", "task.env=ferry:Ferry", "algorithm=isac")


def imported():
    shutil.copytree(TESTS / "reports" / "benchmarl", "outputs")
    marltui("import", sorted(Path("outputs").iterdir())[0], "--name", "imported")


def sweep():
    """One run has finished, one waits, and one is held in the queue."""
    limit = "launcher.max_parallel=1"
    launch("sweep", "-m", "seed=0,1,2", *NAVIGATION, limit, manner="--detach")
    marltui("pause", "sweep-2")
    queue = next(Path("home/.queues").glob("*.lock"))
    [dispatcher] = subprocess.check_output(
        ["pgrep", "-f", f"queue {Path('home').absolute()}"]
    ).split()
    os.kill(int(dispatcher), 9)
    marltui("wait", "sweep-0")
    assert queue.exists()


def slurm():
    """Submitted, and not yet started."""
    Path("bin").mkdir()
    for name in ("sbatch", "srun"):
        (script := Path("bin", name)).write_text("#!/bin/sh\necho Submitted batch job 4242\n")
        script.chmod(0o755)
    os.environ["PATH"], path = f"{Path('bin').absolute()}:{os.environ['PATH']}", os.environ["PATH"]
    launch("slurm", *NAVIGATION, "launcher=slurm", manner="--detach")
    os.environ["PATH"] = path


def compiled():
    """Episodes are under way at the checkpoint. Those of `early` end at different steps."""
    fast = ["experiment.kernels=auto", "task.max_steps=3"]
    launch("navigation", "task=vmas/navigation", "task.n_agents=2", *fast)
    launch("listener", "task=vmas/simple_speaker_listener", *fast)
    own = ["task=vmas/custom", f"task.env={copied('games/compiled_games.py')}:Veteran"]
    launch("early", *own, "task.kwargs.finish=0.08", *fast)


def two_groups():
    launch("maddpg", "algorithm=maddpg", "task.max_steps=3")
    launch("mappo", "algorithm=mappo", "task.max_steps=3")


def unequal():
    own = ["task=vmas/custom", f"task.env={copied('games/vmas_games.py')}:Unequal"]
    launch("unequal", *own, "task.max_steps=3")


def own_code():
    algorithm = f"algorithm={copied('../examples/smooth_mappo.py')}:SmoothMappo"
    callback = f"callbacks=[{copied('../examples/plateau.py')}:Plateau]"
    launch("own-code", *NAVIGATION, algorithm, "algorithm.smoothness=0.5", callback)


def opponents():
    launch("prey", "task.max_steps=3", "groups.adversary.plays=random")
    launch("hunter", "task.max_steps=3", "groups.agent.plays=prey")
    pool = ["experiment.pool_interval=8", "experiment.pool_size=3"]
    launch("pool", "task.max_steps=3", "groups.agent.plays=past", *pool)


def search():
    ranges = ["experiment.lr=tag(log,interval(1e-4,1e-2))", "--trials", 2, "--confirm", 1]
    marltui("search", "--name", "rates", "--wait", *SMALL, *NAVIGATION, *ranges)


def trial():
    launch("tried", *NAVIGATION)
    marltui("try", "tried", "experiment.lr=0.01", "--iterations", 2, "--seeds", 2, "--keep")


def external():
    """Stopped on its way. The trainer is in the home, so that a test can put it anywhere."""
    Path("home").mkdir()
    shutil.copy(TESTS.parent / "examples" / "plain_loop.py", "home/.loop.py")
    script = 'exec python3 "$MARLTUI_HOME/.loop.py" --iterations 200'
    marltui("exec", "--name", "external", "--detach", "--", "sh", "-c", script)
    marltui("wait", "external", "--iteration", 2)
    marltui("stop", "external")


def copied(file):
    """Into a folder that is gone afterwards, so that only the run's own copy is left."""
    return shutil.copy(TESTS / file, Path(file).name)


CASES = {
    "80ac300": [off_policy, recurrent, steered, dico, own_env, imported, sweep, slurm],
    "7eb8ce9": [
        compiled,
        two_groups,
        unequal,
        own_code,
        opponents,
        search,
        trial,
        external,
        steered,
    ],
}


def store(case, folder):
    case()
    shutil.copytree("home", "kept")
    afterwards = {}
    for run in sorted(Path("home").glob("[!.]*")) if case not in (imported, slurm) else ():
        marltui("resume", run.name, *[MORE] * (case is not external))
        marltui("wait", run.name)
        afterwards[run.name] = json.loads(marltui("metrics", run.name, "--json"))
    Path("kept/afterwards.json").write_text(json.dumps(afterwards))
    with tarfile.open(folder / f"{case.__name__}.tar.xz", "w:xz") as archive:
        for path in sorted(Path("kept").iterdir()):
            archive.add(
                path, path.name, filter=lambda x: None if x.name.endswith(".reserve") else x
            )


def interface():
    """The names that outside scripts rely on."""
    import typer

    import marltui as package
    from marltui import policy
    from marltui.cli.app import app
    from marltui.config import catalog
    from marltui.config.dotted import flattened

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [
            [x.name, x.kind.name, None if x.default is x.empty else repr(x.default)] for x in found
        ]

    def in_the_docs(flag):
        pages = Path(package.__file__).parents[1].glob("docs/*.md")
        return any(re.search(rf"(?<![\w-]){flag}(?![\w-])", x.read_text()) for x in pages)

    owners = {
        "marltui": package,
        "marltui.Run": package.Run,
        "marltui.policy.Policy": policy.Policy,
    }
    python = {
        f"{prefix}.{name}": parameters(value)
        for prefix, owner in owners.items()
        for name in getattr(owner, "__all__", dir(owner))
        if name[0] != "_" and inspect.isfunction(value := getattr(owner, name))
    }
    return {
        "python": python | {"marltui.policy.load_policy": parameters(policy.load_policy)},
        "commands": {
            name: {
                "arguments": [x.metavar for x in each.params if x.param_type_name == "argument"],
                "flags": {
                    flag: not x.is_flag
                    for x in each.params
                    for flag in x.opts
                    if flag[0] == "-" and in_the_docs(flag)
                },
            }
            for name, each in typer.main.get_command(app).commands.items()
        },
        "config": {
            f"{group}={option}": list(flattened(catalog.read_option(group, option)))
            for group in sorted(set(catalog.GROUP_OF_SECTION.values()))
            for option in catalog.options(group)
        },
    }


def printed_fields():
    """What each command prints with --json, on the stored case `steered`."""

    def paths(value, prefix=""):
        if isinstance(value, list):
            return {path for item in value for path in paths(item, f"{prefix}[]")}
        if isinstance(value, dict):
            return {path for key, x in value.items() for path in paths(x, f"{prefix}.{key}")}
        return {prefix}

    plain = "experiment.train_device=cpu"
    lines = [
        *(f"{command} steered" for command in ("status", "events", "doctor", "config", "metrics")),
        *("ls", "tasks", "wait steered", "config steered --replay", "share steered on --dry-run"),
        *("compare steered forked", "crossplay steered forked", "eval steered", f"plan {plain}"),
        *("gif steered --out x.gif", "export steered --out x.pt2", "share steered on"),
        "rm forked --yes",
    ]
    return {line: sorted(paths(json.loads(marltui(*line.split(), "--json")))) for line in lines}


def main(folder):
    folder.mkdir(exist_ok=True)
    os.environ["PYTHONPATH"] += f":{folder}"
    for case in (*CASES[folder.name], None):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            os.environ["MARLTUI_HOME"] = f"{scratch}/home"
            if case is not None:
                store(case, folder)
                continue
            with tarfile.open(folder / "steered.tar.xz") as archive:
                archive.extractall("home", filter="data")
            names = interface() | {"json": printed_fields()}
            (folder / "interface.json").write_text(json.dumps(names, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
