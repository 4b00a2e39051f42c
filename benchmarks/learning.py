"""The returns that marltui reaches."""

from statistics import fmean, stdev

from benchmarks.support import peer
from benchmarks.support.runner import GAMES, judged, mean_return, part, sized
from benchmarks.support.stored import finished, remembered
from benchmarks.support.workloads import (
    BASE,
    LEARNERS,
    NO_EVALUATION,
    OFF_POLICY,
    example,
    vmas,
)

# Each recipe's target for the team's return, its seeds, and the episodes that score a seed.
RECIPES = {
    "lbf_coop_mappo": (0.99, 3, 500),
    "lbf_coop_qmix": (0.96, 3, 500),
    "lbf_2s_coop_qmix": (0.99, 3, 500),
    "spread_matd3": (-32.5, 3, 500),
    "spread_mappo": (-25, 2, 5000),  # 500 leave an error of several tenths
    "half_cheetah_happo": (2 * 4400, 3, 20),  # both of its agents get the whole reward
}


def recipe_result(name, recipe, seed):
    run = finished(name, f"recipe={recipe}", f"seed={seed}")
    score = run.evaluate(episodes=sized(RECIPES[recipe][2], 2))["metrics"]["team_return"]
    return {"score": round(score, 3), "minutes": round(run.metrics("time")[-1]["time"] / 60)}


@part(RECIPES, keeps_runs=True)
def recipes(names):
    """Each recipe's last checkpoint, beside its target."""
    for recipe in names:
        target, n_seeds, _ = RECIPES[recipe]
        seeds = range(sized(n_seeds, 1))
        results = [remembered("recipes", recipe_result, recipe, seed) for seed in seeds]
        scores = [each["score"] for each in results]
        yield {
            "Recipe": recipe,
            "Minutes": round(fmean(each["minutes"] for each in results)),
            "Return, by seed": judged(", ".join(map(str, scores)), fmean(scores) >= target),
            "Target": target,
        }


WON = "final_info/ally/won"
# The overrides, the metric and its target.
ON_JAXMARL = {
    "smax_mappo": (["recipe=smax_mappo"], WON, 0.95),
    "smax_pqn": (["recipe=smax_pqn"], WON, 0.95),
    "smax": (["task=jaxmarl/smax", "experiment.max_n_frames=7e5"], WON, 0.85),
    # Three soups. A random policy seldom delivers one.
    "overcooked": (
        ["task=jaxmarl/overcooked_v2", "experiment.max_n_frames=2e5"],
        "return/agent",
        60,
    ),
}


def curve_and_score(name, case, seed):
    given, key, _ = ON_JAXMARL[case]
    run = finished(name, *given, f"seed={seed}", NO_EVALUATION)
    rows = run.metrics()
    fifths = (rows[n * len(rows) // 5 : (n + 1) * len(rows) // 5] for n in range(5))
    curve = [mean_return(x, key) if any(key in row for row in x) else 0 for x in fifths]
    score = run.evaluate(episodes=sized(500 if key == WON else 100, 2))["metrics"][key]
    return {"curve": [round(x, 3) for x in curve], "score": round(score, 3)}


@part(ON_JAXMARL, keeps_runs=True)
def jaxmarl(cases):
    """Two seeds' mean in each fifth of training, and their last checkpoints' scores."""
    for case in cases:
        runs = [remembered("jaxmarl", curve_and_score, case, seed) for seed in range(sized(2, 1))]
        curve = map(fmean, zip(*(x["curve"] for x in runs), strict=True))
        scores, target = [x["score"] for x in runs], ON_JAXMARL[case][2]
        yield {
            "Run": case,
            "By fifth": ", ".join(f"{x:.2f}" for x in curve),
            "Score, by seed": judged(", ".join(map(str, scores)), fmean(scores) >= target),
            "Target": target,
        }


COST, LIMIT, LATER_LIMIT = "sum_info/agents/cost", 5, 10


def late_costs(name, algorithm, seed):
    """The cost and the return over the last 60,000 frames before a change, and at the end."""
    given = [f"algorithm={algorithm}", f"seed={seed}", NO_EVALUATION]
    if is_bound := algorithm != "mappo":
        change = f"{{iteration:80,set:{{algorithm.cost_limit:{LATER_LIMIT}}}}}"
        given += [f"algorithm.cost_limit={LIMIT}", f"schedule=[{change}]"]
    length = f"experiment.max_n_iters={140 if is_bound else 80}"
    rows = finished(name, *example("speeding", *given, length)).metrics()
    stretches = filter(None, sized((rows[60:80], rows[120:]), [rows]))
    return [[round(mean_return(x, key), 2) for key in (COST, "return/agents")] for x in stretches]


@part(keeps_runs=True)
def cost():
    """An agent's cost on `examples/speeding.yaml`, beside a limit that changes live."""
    for algorithm, limits in (("mappo", [None]), ("mappo_lagrangian", [LIMIT, LATER_LIMIT])):
        runs = [remembered("cost", late_costs, algorithm, seed) for seed in range(sized(3, 1))]
        for limit, stretch in zip(limits, zip(*runs, strict=True), strict=False):
            costs, returns = zip(*stretch, strict=True)
            met = all(abs(x / limit - 1) <= 0.1 if limit else x > LIMIT for x in costs)
            yield {
                "Algorithm": algorithm,
                "Limit": limit or "",
                "Cost, by seed": judged(", ".join(map(str, costs)), met),
                "Return": f"{fmean(returns):.2f}",
            }


# marltui alone runs this, beside the row for QMIX.
ABLATIONS = {
    "qmix-ending": [
        *vmas("qmix", "custom", *OFF_POLICY),
        f"task.env={GAMES / 'ending_navigation.py'}",
        "task.kwargs={n_agents:3,shared_rew:false}",
    ],
}


def late_return(name, row, side, seed):
    given = [*(LEARNERS | ABLATIONS)[row], f"seed={seed}"]
    if side == "benchmarl":
        returns = [each["return"] for each in peer.metrics(*given)]
    else:
        run = finished(name, BASE, *given)
        returns = [each["return/agents"] for each in run.metrics()]
    return float(f"{fmean(returns[-5:]):.3g}")


def late_returns(row, side, seeds):
    return [remembered("learning", late_return, row, side, seed) for seed in seeds]


def with_error(values):
    return f"{fmean(values):.3g} ± {stdev(values) / len(values) ** 0.5:.2g}"


@part(LEARNERS | ABLATIONS, keeps_runs=True)
def benchmarl(rows):
    """The training return over the last 5 of 20 iterations, beside BenchMARL's."""
    for row in rows:
        seeds = range(sized(10 if row.startswith("qmix") else 5, 2))  # QMIX's seeds vary more
        theirs = late_returns(row, "benchmarl", seeds) if row in LEARNERS else []
        ours = late_returns(row, "marltui", seeds)
        level = not theirs or fmean(ours) >= fmean(theirs) - (max(theirs) - min(theirs))
        yield {
            "Run": row,
            "Seeds": len(seeds),
            "marltui": judged(with_error(ours), level),
            "BenchMARL": with_error(theirs) if theirs else "",
        }


@part(keeps_runs=True)
def self_play():
    """How often Connect Four's policy beats a random player, after training against its past."""
    run = finished("connect-four", *example("connect_four"))
    for seat, other in (("player_0", "player_1"), ("player_1", "player_0")):
        seats = f"task.group_map={{own:[{seat}],other:[{other}]}}"
        given = [seats, "groups.other.plays=random", "groups.player.plays=null"]
        games = run.evaluate(overrides=given, episodes=sized(1000, 2), per_episode=True)
        wins = fmean(each["return/own"] > 0 for each in games["per_episode"])
        yield {"Seat": seat, "Wins": f"{wins:.1%}"}


def frames_to_learn(run):
    """The frames until two iterations, which are a whole episode, average a return of 0.5."""
    rows = run.metrics()
    pairs = (rows[start : start + 2] for start in range(0, len(rows), 2))
    good = (pair for pair in pairs if mean_return(pair, "return/agents") >= 0.5)
    return next((f"{pair[-1]['frames']:,.0f}" for pair in good), "never")


@part(keeps_runs=True)
def transfer():
    """How soon eight agents learn navigation, afresh and from the weights of three."""
    for seed in range(sized(3, 1)):
        given = vmas("mappo", "navigation", NO_EVALUATION, "experiment.max_n_frames=90000")
        source = finished(f"three.{seed}", *given, f"seed={seed}")
        eight = [*given, f"seed={seed}", "task.n_agents=8"]
        fresh = finished(f"fresh.{seed}", *eight)
        warm = finished(f"transferred.{seed}", *eight, f"init_from={source.id}")
        yield {"Seed": seed, "Fresh": frames_to_learn(fresh), "Transferred": frames_to_learn(warm)}
