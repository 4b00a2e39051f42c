"""`python -m marltui.learner.scoring RUN_FOLDER CHECKPOINT_FOLDER EPISODES SEED`

Prints one JSON object on stdout: the scores, or an `error`.
"""

import json
import os
import sys
import traceback
from contextlib import closing
from pathlib import Path
from typing import Any

from marltui.errors import one_line
from marltui.runs.run import Run


def score(run: Run, checkpoint: Path, n_episodes: int, seed: int) -> dict[str, Any]:
    # Imported here, since env workers load this module again and need no torch.
    import torch

    from marltui.config.validation import validate
    from marltui.learner.algorithms.factory import make_groups
    from marltui.learner.envs.factory import make_env
    from marltui.learner.evaluation import evaluate
    from marltui.learner.serialization import load_state
    from marltui.learner.user_code import allow_imports_from

    allow_imports_from(run.manifest().working_directory)
    machine = run.progress().machine
    torch.set_num_threads(machine.threads if machine else 1)
    config, cpu = validate(run.config()), torch.device("cpu")  # the run may be filling its GPU
    with closing(make_env(config, 1, seed, cpu, training=False)) as env:
        groups = make_groups(config, env.groups, cpu, cpu)
    for name, state in load_state(checkpoint)["groups"].items():
        groups[name].load_networks(state)

    scores = {}
    for name, returns in evaluate(config, groups, n_episodes, seed, cpu).items():
        means = returns.double().mean(0)
        agents = dict(zip(groups[name].spec.agents, means.tolist(), strict=True))
        scores[name] = {"return": means.mean().item(), "agents": agents}
    return {"groups": scores}


if __name__ == "__main__":
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a simulator prints must stay out of the answer
    try:
        result = score(Run(Path(sys.argv[1])), Path(sys.argv[2]), *map(int, sys.argv[3:]))
    except Exception as error:
        traceback.print_exc()
        result = {"error": one_line(error)}
    with answer:
        json.dump(result, answer)
