"""`python -m marltui.learner.answers.scoring RUN_FOLDER CHECKPOINT EPISODES SEED`

Prints one JSON object on stdout: the scores, or an `error`.
"""

import sys
from pathlib import Path
from typing import Any

from marltui.learner.answers.answering import answer
from marltui.runs.run import Run


def score(run: Run, checkpoint: str, n_episodes: int, seed: int) -> dict[str, Any]:
    # Imported here, since env workers load this module again and need no torch.
    from marltui.learner.checkpoints.loading import CPU, load_groups, use_threads_of
    from marltui.learner.evaluation import evaluate

    use_threads_of(run)
    config, groups = load_groups(run, checkpoint)  # not on the GPU, which the run may be filling
    scores = {}
    for name, returns in evaluate(config, groups, n_episodes, seed, CPU).items():
        means = returns.double().mean(0)
        agents = dict(zip(groups[name].spec.agents, means.tolist(), strict=True))
        scores[name] = {"return": means.mean().item(), "agents": agents}
    return {"groups": scores}


if __name__ == "__main__":
    answer(lambda: score(Run(Path(sys.argv[1])), sys.argv[2], *map(int, sys.argv[3:])))
