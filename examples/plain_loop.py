"""A trainer that knows nothing of marltui but `marltui_track`: two agents learn a matching game."""

import argparse
import json
import math
import random
import time

import marltui_track as track

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--iterations", type=int, default=200)
arguments = parser.parse_args()

state = {"iteration": 0, "logits": [0.1, 0.0], "lr": 0.2}
if track.restored:
    state = json.loads((track.restored / "state.json").read_text())

track.describe(task="matching", seed=arguments.seed, iterations=arguments.iterations)
track.on_checkpoint(lambda folder: (folder / "state.json").write_text(json.dumps(state)))
track.setting("lr", state["lr"], lambda lr: state.update(lr=lr))

while state["iteration"] < arguments.iterations:
    generator, rewards = random.Random(f"{arguments.seed} {state['iteration']}"), []
    for _ in range(20):
        chances = [1 / (1 + math.exp(-logit)) for logit in state["logits"]]
        actions = [generator.random() < chance for chance in chances]
        rewards.append(float(actions[0] == actions[1]))
        for agent, (action, chance) in enumerate(zip(actions, chances, strict=True)):
            state["logits"][agent] += state["lr"] * (rewards[-1] - 0.5) * (action - chance)
    time.sleep(0.02)  # for the work that a real trainer would do
    state["iteration"] += 1
    metrics = {"return/agents": sum(rewards) / len(rewards), "lr": state["lr"]}
    track.log(metrics, frames=20 * state["iteration"])
