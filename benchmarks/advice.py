"""Trials, automatic sharing, self-play and transfer, each against what it should achieve."""

import argparse
from pathlib import Path
from statistics import fmean

import stored
from common import marltui as command

ROOT = Path(__file__).parents[1]
SEEDS = (0, 1, 2)
SHARING = "experiment.share_policy_params"
SMALL = [f"{model}.num_cells=[32]" for model in ("model", "critic_model")] + [
    "experiment.evaluation=false",
    "experiment.lr=3e-3",
    "experiment.on_policy_collected_frames_per_batch=600",
    "experiment.on_policy_minibatch_size=150",
    "experiment.off_policy_collected_frames_per_batch=600",
    "experiment.off_policy_n_optimizer_steps=20",
    "experiment.off_policy_memory_size=6000",
    "experiment.exploration_anneal_frames=12000",
]


def game(name):
    env = f"task.env={ROOT}/tests/games/pettingzoo_games.py:{name}"
    return ["task=pettingzoo/custom", env, *SMALL]


# All of these were fixed before anything was measured.
TASKS = {
    "specialise": [*game("Specialise"), "experiment.max_n_iters=60"],
    "synchronise": [*game("Synchronise"), "experiment.max_n_iters=60"],
    "dispersion": ["task=vmas/dispersion", "experiment.max_n_frames=300000"],
    "navigation": ["task=vmas/navigation", "experiment.max_n_frames=150000"],
}
CHOICES = {
    "shared": [],
    "ids": ["experiment.observe_agent_id=true"],
    "unshared": [f"{SHARING}=false"],
    "auto": [f"{SHARING}=auto"],
}
# Each has the same settings on VMAS as on the games, unless the task gives its own.
ALGORITHMS = {
    "ippo": [],
    "iql": ["experiment.off_policy_memory_size=1000000", "experiment.off_policy_lambda=0.7"],
    "isac": ["algorithm.num_qvalue_nets=2"],
}


def sharing(arguments):
    """A return is each agent's, over the last fifth of the run."""

    def measure(key):
        task, algorithm, choice, seed = key.split(".")
        given = [f"algorithm={algorithm}", *ALGORITHMS[algorithm], *TASKS[task], *CHOICES[choice]]
        run = stored.finished(key, "experiment.evaluation=false", f"seed={seed}", *given)
        [(name, group)], rows = run.status()["groups"].items(), run.metrics()
        value = stored.mean_return(rows[-len(rows) // 5 :], f"return/{name}")
        return [round(value, 3), group["policy_parameters"]]

    for task in arguments.tasks:
        for algorithm in arguments.algorithms:
            cells = []
            for choice in CHOICES:
                keys = (f"{task}.{algorithm}.{choice}.{seed}" for seed in SEEDS)
                returns, sizes = zip(
                    *(stored.remembered("sharing", x, measure) for x in keys), strict=True
                )
                cells.append(f"{fmean(returns):.2f} ({fmean(sizes):,.0f})")
            print(f"| {task} | {algorithm} | {' | '.join(cells)} |", flush=True)


def trials(arguments):
    """One more sample in a minibatch only deals the batch out differently."""
    cases = {
        "noise": (
            40,
            "HiddenRoles",
            ["task.kwargs.roles=1"],
            "experiment.on_policy_minibatch_size=151",
        ),
        "needed": (10, "HiddenRoles", [], f"{SHARING}=false"),
    }
    for case, (count, name, given, change) in cases.items():

        def measure(key, name=name, given=given, change=change):
            seed = f"seed={key.rpartition('.')[2]}"
            run = stored.finished(key, *game(name), *given, seed, "experiment.max_n_iters=2")
            return command("try", run.id, change, "--iterations", 6)["verdict"]

        verdicts = [stored.remembered("trials", f"{case}.{n:02}", measure) for n in range(count)]
        print(case, {verdict: verdicts.count(verdict) for verdict in set(verdicts)}, flush=True)


def self_play(arguments):
    run = stored.finished("connect-four", config=ROOT / "examples" / "connect_four.yaml")
    for seat, other in (("player_0", "player_1"), ("player_1", "player_0")):
        seats = f"task.group_map={{own:[{seat}],other:[{other}]}}"
        given = [seats, "groups.other.plays=random", "groups.player.plays=null"]
        games = run.evaluate(overrides=given, episodes=1000, per_episode=True)["per_episode"]
        print(f"{seat} wins {fmean(each['return/own'] > 0 for each in games):.1%}")


def transfer(arguments):
    """Frames until two iterations, which are a whole episode, average a return of 0.5."""
    navigation = ["task=vmas/navigation", "experiment.evaluation=false"]
    for seed in SEEDS:
        given, found = [*navigation, f"seed={seed}", "experiment.max_n_frames=90000"], {}
        source = stored.finished(f"three.{seed}", *given)
        for start, own in {"fresh": [], "transferred": [f"init_from={source.id}"]}.items():
            rows = stored.finished(f"{start}.{seed}", *given, "task.n_agents=8", *own).metrics()
            pairs = (rows[n : n + 2] for n in range(0, len(rows), 2))
            good = (x[-1]["frames"] for x in pairs if stored.mean_return(x, "return/agents") >= 0.5)
            found[start] = next(good, None)
        print(f"seed {seed}: {found}", flush=True)


def main():
    parts = {each.__name__: each for each in (sharing, trials, self_play, transfer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
