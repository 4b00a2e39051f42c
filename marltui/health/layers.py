"""Rules about a network's layers. Each names a module's worst layer, and counts the others."""

from collections.abc import Callable, Iterator

from marltui.formatting import number
from marltui.health.case import PERSISTENT, Case, Symptom

# Healthy runs stay under 0.3. Past this, most of a layer passes on 2% of the gradient or less.
MOSTLY_SATURATED = 0.7
# Where inputs vary little, half of a sound layer's ReLUs are always off. Healthy runs reach 0.4.
MOSTLY_DEAD = 0.9
# Ten thousand such iterations would barely replace the weights. Healthy layers are above 1e-3.
HARDLY_MOVING = 1e-4
USUAL_LR = 3e-4


def cut_off(case: Case) -> Iterator[Symptom]:
    """A gradient of exactly 0 is no accident of scale, if another layer has one."""
    if not case.holds(f"grad_norm/{case.group}", lambda norm: norm > 0):
        return
    for layers in _by_module(case, "grad_norm", lambda norm: norm == 0):
        if case.setting("model.desired_snd") == 0 and all(".deviation" in x for x in layers):
            continue  # held at no diversity, DiCo has no use for them
        fix = "Look for `.detach()`, `no_grad`, `.numpy()` or an unused layer in the model."
        if next(iter(layers)).startswith("critic") and case.setting("algorithm.critic_coef") == 0:
            fix = f"Give the critic a loss: {case.fork('algorithm.critic_coef', 1)}"
        total = number(case.latest(f"grad_norm/{case.group}"))
        message = f"No gradient reaches {_listed(layers)}, while the group's norm is {total}."
        severity = case.unless_thriving("warning")
        yield Symptom(message, fix, list(layers.values()), next(reversed(layers)), severity)


def not_optimized(case: Case) -> Iterator[Symptom]:
    for layer, key in case.names("layer", "unregistered").items():
        if (count := case.latest(key)) > 0:
            message = (
                f"Its {count:,.0f} weights are in a plain list or dict, so they are missing from "
                "the optimizer and from checkpoints."
            )
            yield Symptom(message, "Hold them in an `nn.ModuleList`.", [key], layer, "error")
    for layers in _by_module(case, "frozen", lambda count: count > 0, times=1):
        message = f"The optimizer leaves out {_listed(layers)}, where `requires_grad` is off."
        fix = "If that isn't meant, remove `requires_grad_(False)` from the model."
        yield Symptom(message, fix, list(layers.values()), next(iter(layers)), "info")


def saturated(case: Case) -> Iterator[Symptom]:
    for layers in _by_module(case, "saturated", lambda share: share >= MOSTLY_SATURATED):
        layer, key = max(layers.items(), key=lambda pair: case.latest(pair[1]))
        message = (
            f"{case.latest(key):.0%} of its activations are saturated, so little gradient reaches "
            "it or the layers before it."
        )
        fix = f"Scale its inputs and targets, add a LayerNorm, or step less: {case.lower_lr()}"
        if guards := case.turning_on("guard_encoder", "scale_pixels"):
            fix = f"Start anew with the encoder guarded: {case.relaunch(guards)}"
        yield Symptom(message, fix, [key], layer, case.unless_thriving("warning"))


def dead_units(case: Case) -> Iterator[Symptom]:
    for layers in _by_module(case, "dead", lambda share: share >= MOSTLY_DEAD):
        layer, key = max(layers.items(), key=lambda pair: case.latest(pair[1]))
        message = (
            f"{case.latest(key):.0%} of its ReLUs are off for every input, and get no gradient."
        )
        smaller = {"experiment.lr": f"{min(case.setting('experiment.lr') / 10, USUAL_LR):.2g}"}
        fix = f"They won't come back. Start anew with smaller steps: {case.relaunch(smaller)}"
        yield Symptom(message, fix, [key], layer, case.unless_thriving("warning"))


def still_weights(case: Case) -> Iterator[Symptom]:
    lr, decay = case.setting("experiment.lr"), case.latest(f"anneal/{case.group}/lr_decay", 1)
    for layers in _by_module(case, "update_ratio", lambda ratio: ratio < HARDLY_MOVING):
        layer, key = min(layers.items(), key=lambda pair: case.latest(pair[1]))
        message = (
            f"In {_listed(layers)}, an iteration changes the weights by as little as "
            f"{number(case.latest(key))} of their size, at a learning rate of {number(lr * decay)}."
        )
        fix = "Check that rewards vary, and that gradients aren't far below `adam_eps`."
        if lr < USUAL_LR / 10:
            fix = f"Step further: {case.set_live('experiment.lr', USUAL_LR)}"
        severity = case.unless_thriving("warning")  # a solved task leaves no gradient
        yield Symptom(message, fix, list(layers.values()), layer, severity)


def _by_module(
    case: Case, statistic: str, test: Callable[[float], bool], times: int = PERSISTENT
) -> list[dict[str, str]]:
    """For each module, its layers for which the test holds, with their keys."""
    found: dict[str, dict[str, str]] = {}
    for layer, key in case.names("layer", statistic).items():
        if len(case.agents) == 1 and layer.endswith((".query", ".key")):
            continue  # attention has nobody to choose among
        if case.holds(key, test, times):
            found.setdefault(layer.partition(".")[0], {})[layer] = key
    return list(found.values())


def _listed(layers: dict[str, str]) -> str:
    first, *others = layers
    if len(others) > 1:
        return f"{len(layers)} layers, from {first} to {others[-1]}"
    return " and ".join(layers)
