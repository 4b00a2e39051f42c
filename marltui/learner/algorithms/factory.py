"""Each group's algorithm, as the config chooses it."""

from collections.abc import Mapping

import torch

from marltui.config.schema import Config
from marltui.config.sections.algorithms import ALGORITHMS
from marltui.config.sections.declaration import TRAITS
from marltui.config.sections.sharing import check_group, sharing_by_group
from marltui.config.sections.values import code_name
from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm, Setup
from marltui.learner.data.replay import Storage
from marltui.learner.envs.spec import Box, GroupSpec
from marltui.learner.user_code import load


def make_algorithms(
    config: Config,
    specs: Mapping[str, GroupSpec],
    device: torch.device,
    storage: Storage,
    elsewhere: Mapping[str, str] | None = None,
) -> dict[str, Algorithm]:
    for name in (*config.groups, *(each.group for each in config.anneal if each.group)):
        check_group(name, list(specs))
    settings = sharing_by_group(config.experiment.share_policy_params, list(specs))
    sharing = {name: True if each == "auto" else each for name, each in settings.items()}
    total_frames = config.iterations_left(0, 0) * config.frames_per_iteration
    devices = {name: torch.device((elsewhere or {}).get(name, device)) for name in specs}
    algorithms = {}
    for name, spec in specs.items():
        others = [x for x in specs.values() if x is not spec]
        own = config.for_group(name), spec, sharing[name], devices[name]
        algorithms[name] = make_algorithm(Setup(*own, storage, total_frames, others))
    for name, algorithm in algorithms.items():
        algorithm.peers.groups = {other: x for other, x in algorithms.items() if other != name}
        algorithm.peers.played_for = set(config.plays)
    return algorithms


def algorithm_class(name: str) -> type[Algorithm]:
    """Of a built-in algorithm, or from the place of the user's class."""
    found = load(f"{__package__}.{ALGORITHMS[name].code}" if name in ALGORITHMS else name)
    if not (
        isinstance(found, type) and issubclass(found, Algorithm) and hasattr(found, "on_policy")
    ):
        raise UsageError(
            f"{code_name(name)} has to be a subclass of OnPolicy, OffPolicy or a built-in "
            "algorithm, from marltui.algorithms."
        )
    if missing := sorted(found.__abstractmethods__):
        raise UsageError(f"{found.__name__} needs {' and '.join(f'{x}()' for x in missing)}.")
    return found


def make_algorithm(setup: Setup) -> Algorithm:
    config, spec = setup.config.algorithm, setup.spec
    kind = algorithm_class(config.name)
    for trait in TRAITS:
        if getattr(kind, trait) != getattr(config.declaration, trait):
            raise UsageError(f"{kind.__name__}.{trait} has changed since launch. Launch a new run.")
    for head in spec.action.values():
        if not (kind.takes_continuous if isinstance(head, Box) else kind.takes_discrete):
            takes = "continuous" if kind.takes_continuous else "discrete"
            raise UsageError(
                f"{config.label} takes only {takes} actions, and group {spec.name} has {head}. "
                "PPO and SAC take any."
            )
    return kind.for_actions(spec)(setup)
