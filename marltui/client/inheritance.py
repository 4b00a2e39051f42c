"""What a new run takes from its `init_from` besides the weights: the settings that they need."""

from collections.abc import Iterator, Mapping
from typing import Any

from marltui.config.checks.meanings import differences
from marltui.config.composing import tuning
from marltui.config.composing.compose import with_keys
from marltui.config.composing.validation import validate
from marltui.config.dotted import as_override
from marltui.config.schema import Config
from marltui.config.sections.experiment import PER_GROUP
from marltui.errors import UsageError
from marltui.runs.run import Run
from marltui.runs.sources import Source


def like_its_sources(run: Run, config: Config, sources: Mapping[str, Source]) -> Config:
    """`config` is as it was composed, and `sources` has each of its `other_runs`, by key.

    What the user gave stays, and the learner says where that differs.
    """
    config, taken = inherited(config, sources)
    if taken:
        listed = " ".join(f"{key}={as_override(value)}" for key, value in taken.items())
        run.say("notice", f"With the weights of init_from, it takes their settings: {listed}")
    return config


def inherited(config: Config, sources: Mapping[str, Source]) -> tuple[Config, dict[str, Any]]:
    """Also returns the settings that it has taken."""
    present, taken = config, dict[str, Any]()
    for group, theirs in _counterparts(config, sources):
        ours = present.for_group(group) if group else present
        values = {}
        for key, (_, value) in differences(ours, theirs).items():
            name = key.removeprefix("experiment.")
            own = f"groups.{group}.{name}" if group and (name == key or name in PER_GROUP) else key
            if not (config.was_given(key) or config.was_given(own) or own in taken):
                values[own] = value
        try:
            present = with_keys(present.plain(), values)
        except UsageError:  # they don't go with the user's own, such as a CNN's other depth
            continue
        taken |= values
    if not taken:
        return config, taken
    return present.model_copy(update={"tuned": tuning.record(present, {})}), taken


def _counterparts(
    config: Config, sources: Mapping[str, Source]
) -> Iterator[tuple[str | None, Config]]:
    """First for the whole run, then for single groups. No env has named the groups yet."""
    groups = dict.fromkeys(config.groups)
    if whole := sources.get("init_from"):
        yield None, _config_in(whole, None)
        theirs = validate(whole.checkpoint.steering().config)
        if (theirs.task.name, theirs.task.group_map) == (config.task.name, config.task.group_map):
            groups |= dict.fromkeys(theirs.groups)
    for group in groups:
        source = sources.get(f"groups.{group}.init_from", whole)
        if source and config.plays.get(group, "past") == "past":
            yield group, _config_in(source, group)


def _config_in(source: Source, group: str | None) -> Config:
    """The config of the group's namesake, or else of the only group that learned."""
    config = validate(source.checkpoint.steering().config)
    learners = [x for x in source.run.progress().groups if config.plays.get(x, "past") == "past"]
    name = learners[0] if len(learners) == 1 else group
    return config.in_iteration_up_to(name or "", source.checkpoint.frames)
