"""Settings that are accepted, but won't do quite what they say."""

from collections.abc import Mapping
from typing import Any

from marltui.config.code import strings_in
from marltui.config.schema import Config
from marltui.config.sections.algorithms import ALGORITHMS


def misread(config: Mapping[str, Any]) -> list[str]:
    """Python's words, which the config's syntax takes for text."""
    return [
        f"{key} is the text 'None'. For Python's None, write null."
        for key, text in strings_in(config)
        if text == "None" and "kwargs." in key
    ]


def notices(config: Config) -> list[str]:
    lines = misread(config.plain())
    if chosen := _chosen(config):
        lines.append(f"This algorithm's defaults: {' '.join(chosen)}")
    if config.frames_per_iteration != config.frames_asked_for:
        lines.append(
            f"An iteration collects {config.frames_per_iteration} frames, the next multiple of "
            f"its {config.n_envs} envs."
        )
    length = config.iterations_left(0, 0)
    if late := [entry.iteration for entry in config.schedule if entry.iteration > length]:
        lines.append(f"The run ends at iteration {length}, before its schedule's {late[0]}.")
    frames = length * config.frames_per_iteration
    off_policy = not all(each.on_policy for each in config.algorithms)
    random_frames = config.experiment.off_policy_init_random_frames
    if off_policy and random_frames >= frames:
        lines.append("experiment.off_policy_init_random_frames has the whole run act at random.")
    evaluates = config.experiment.evaluation and config.experiment.evaluation_interval <= frames
    if config.experiment.create_json and not evaluates:
        lines.append("experiment.create_json has nothing to write, as the run has no evaluation.")
    return lines


def _chosen(config: Config) -> list[str]:
    """The tuned settings, without those that none of the run's algorithms reads."""
    names = [x.algorithm.name for x in (config, *map(config.for_group, config.groups))]
    is_read = {
        "on_policy_": any(each.on_policy for each in config.algorithms),
        "off_policy_": not all(each.on_policy for each in config.algorithms),
        "critic_": any(x not in ALGORITHMS or ALGORITHMS[x].has_critic for x in names),
    }
    unread = tuple(prefix for prefix, read in is_read.items() if not read)
    tuned = config.tuned if isinstance(config.tuned, list) else []
    return [text for text in tuned if not text.removeprefix("experiment.").startswith(unread)]
