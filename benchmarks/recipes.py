"""Each recipe beside its target. A seed that has a stored result isn't trained again."""

import argparse
from statistics import fmean

import stored

# The team's return. The cheetah has two agents, who both get the whole reward.
TARGETS = {
    "lbf_coop_mappo": 0.99,
    "lbf_2s_coop_qmix": 0.99,
    "lbf_coop_qmix": 0.96,
    "spread_mappo": -25,
    "spread_matd3": -32.5,
    "half_cheetah_happo": 2 * 4400,
}
EPISODES = {"half_cheetah_happo": 20}


def measure(recipe, seed):
    run = stored.finished(f"{recipe}.{seed}", f"recipe={recipe}", f"seed={seed}")
    score = run.evaluate(episodes=EPISODES.get(recipe, 500))["metrics"]["team_return"]
    minutes = round(run.metrics("time")[-1]["time"] / 60)
    return {"score": round(score, 3), "minutes": minutes, "curve": stored.curve(run)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    arguments, missed = parser.parse_args(), []
    for recipe in arguments.recipes:
        for seed in sorted({*arguments.seeds} - stored.read(f"recipes/{recipe}").keys()):
            stored.store(f"recipes/{recipe}", seed, measure(recipe, seed))
        scores = [each["score"] for each in stored.read(f"recipes/{recipe}").values()]
        print(f"{recipe}: {scores}, mean {fmean(scores):.4g}, target {TARGETS[recipe]}", flush=True)
        missed += [recipe] * (fmean(scores) < TARGETS[recipe])
    if missed:
        raise SystemExit(f"Under the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
