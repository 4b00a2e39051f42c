"""What a group's networks do on a few of the frames that were just collected."""

from functools import partial

from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Rows
from marltui.learner.optim.gauges import Measured
from marltui.learner.probes.activations import watch_activations
from marltui.learner.probes.layers import untrained_weights


def network_metrics(algorithm: Algorithm, sample: Rows) -> dict[str, Tensor | Measured]:
    name, policy = algorithm.spec.name, algorithm.policy.network
    outputs, by_layer = watch_activations(
        "policy", policy, partial(policy, sample.view, sample.first_rnn_state)
    )
    for module in algorithm.critics:
        critic = algorithm.modules[module].network
        run = partial(algorithm.critic_outputs, critic, sample)
        by_layer |= watch_activations(module, critic, run)[1]
    metrics: dict[str, Tensor | Measured] = {
        f"layer/{name}/{key}": value for key, value in by_layer.items()
    }
    if (randomness := algorithm.randomness(outputs, sample)) is not None:
        metrics[f"randomness/{name}"] = randomness
    return metrics


def untrained_metrics(algorithm: Algorithm) -> dict[str, float]:
    return {
        f"layer/{algorithm.spec.name}/{key}": count
        for module, trainable in algorithm.modules.items()
        for key, count in untrained_weights(module, trainable.network).items()
    }
