"""A tiny trainer for any algorithm, model and kind of action."""

from pathlib import Path

from marltui.config.composing.compose import compose
from marltui.config.composing.validation import validate
from marltui.config.sections.algorithms import ALGORITHMS
from tests.learner.support import trainer_for
from tests.support import SMALL_BATCHES, game

GAMES = Path(__file__).parents[1] / "games"
CNN = {"name": "cnn", "cnn_num_cells": [2], "mlp_num_cells": [8]}
LSTM = {"name": "lstm", "hidden_size": 8, "mlp_num_cells": []}
MODELS = {
    "mlp": {"name": "mlp", "num_cells": [8]},
    "cnn": CNN,
    "gru": {"name": "gru", "hidden_size": 8, "n_layers": 2, "mlp_num_cells": [8]},
    "lstm": LSTM,
    "gnn": {"name": "gnn"},
    "attention": {"name": "attention", "width": 8, "mlp_num_cells": [8]},
    "deepsets": {
        "name": "deepsets",
        "local_nn_num_cells": [8],
        "out_features_local_nn": 8,
        "global_nn_num_cells": [8],
    },
    "cnn-lstm": {"name": "sequence", "intermediate_sizes": [8], "layers": {"l1": CNN, "l2": LSTM}},
    "own": {"name": "custom", "module": f"{GAMES}/models.py:Unusual"},
    "own-group": {"name": "custom", "module": f"{GAMES}/group_models.py:Remembering"},
}
NEEDING_NO_COST = {name: x for name, x in ALGORITHMS.items() if name != "mappo_lagrangian"}
SUPPORTED = {
    name: ["box", "discrete", "multi", "dict", "tuple"] if each.takes_continuous
    else ["discrete", "multi"]
    for name, each in NEEDING_NO_COST.items()
}  # fmt: skip
BASE = compose(
    [
        *game("Everything"),
        *SMALL_BATCHES,
        "experiment.on_policy_n_minibatch_iters=1",
        "experiment.on_policy_minibatch_size=16",
        "experiment.off_policy_n_optimizer_steps=1",
        "experiment.off_policy_train_batch_size=48",
    ]
).model_dump(mode="json")


def make(algorithm, model, actions, shared, has_state=False, experiment=None, **options):
    if "share_param_critic" in ALGORITHMS[algorithm].settings.model_fields:
        options["share_param_critic"] = shared
    if algorithm == "matd3":
        options["policy_delay"] = 1
    values = BASE | {
        "task": BASE["task"] | {"kwargs": {"actions": actions, "has_state": has_state}},
        "algorithm": {"name": algorithm, **options},
        "model": MODELS[model],
        "critic_model": MODELS[model],
        "experiment": BASE["experiment"] | {"share_policy_params": shared} | (experiment or {}),
    }
    return trainer_for(validate(values))
