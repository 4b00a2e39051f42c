"""`python -m marltui.learner.memory`: a config as JSON on stdin, and its plan on stdout."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from marltui.config.validation import validate
from marltui.learner.answering import answer
from marltui.learner.user_code import allow_imports_from


def plan(values: dict[str, Any]) -> dict[str, Any]:
    # Imported here, since env workers load this module again and need no torch.
    import torch

    from marltui.learner.envs.factory import make_env
    from marltui.learner.machine import place
    from marltui.learner.memory.forecaster import Forecaster, held_now

    allow_imports_from(str(Path.cwd()))
    config, cpu = validate(values), torch.device("cpu")
    with closing(make_env(config, config.n_envs, 0, cpu, training=False)) as env:
        views = env.reset(torch.ones(config.n_envs, dtype=torch.bool))
        forecaster = Forecaster(place(config), env.groups, views, base=held_now())
        return forecaster.plan(config).model_dump()


if __name__ == "__main__":
    answer(lambda: plan(json.load(sys.stdin)))
