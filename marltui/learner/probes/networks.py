"""What a group's networks do on a few of the frames that were just collected."""

from functools import partial

from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.stochastic import Stochastic
from marltui.learner.data.experience import Rows
from marltui.learner.probes.activations import watch_activations
from marltui.learner.probes.layers import untrained_weights


def network_metrics(group: Algorithm, sample: Rows) -> dict[str, float]:
    name, policy = group.spec.name, group.policy.network
    outputs, by_layer = watch_activations(
        "policy", policy, partial(policy, sample.view, sample.first_rnn_state)
    )
    if "critic" in group.modules:
        critic = group.modules["critic"].network
        run = partial(group.critic_outputs, critic, sample)
        by_layer |= watch_activations("critic", critic, run)[1]
    for module, trainable in group.modules.items():
        by_layer |= untrained_weights(module, trainable.network)
    metrics = _randomness(group, outputs, sample) if isinstance(group, Stochastic) else {}
    return metrics | {f"layer/{name}/{key}": value for key, value in by_layer.items()}


def _randomness(group: Stochastic, outputs: Tensor, sample: Rows) -> dict[str, float]:
    """From 0 to 1, for the head that has the most left. Unlike entropy, it suits any action."""
    heads = group.heads.distribution(outputs, sample.view.action_mask).heads.values()
    totals = [[x[sample.live].sum().item() for x in head.spread()] for head in heads]
    shares = [spread / most for spread, most in totals if most > 0]
    return {f"randomness/{group.spec.name}": max(shares)} if shares else {}
