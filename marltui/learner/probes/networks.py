"""What a group's networks do on a few of the frames that were just collected."""

from functools import partial

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.experience import Rows
from marltui.learner.probes.activations import watch_activations
from marltui.learner.probes.layers import untrained_weights


def network_metrics(group: Algorithm, sample: Rows) -> dict[str, float]:
    name, policy = group.spec.name, group.policy.network
    outputs, by_layer = watch_activations(
        "policy", policy, partial(policy, sample.view, sample.first_rnn_state)
    )
    for module in group.critics:
        critic = group.modules[module].network
        run = partial(group.critic_outputs, critic, sample)
        by_layer |= watch_activations(module, critic, run)[1]
    for module, trainable in group.modules.items():
        by_layer |= untrained_weights(module, trainable.network)
    metrics = {f"layer/{name}/{key}": value for key, value in by_layer.items()}
    if (randomness := group.randomness(outputs, sample)) is not None:
        metrics[f"randomness/{name}"] = randomness
    return metrics
