"""Every rule, applied to each group. A finding that another one explains is left out."""

from collections.abc import Mapping, Sequence
from typing import Any

from marltui.health import layers, learning, memory, returns, score, sharing, task
from marltui.health.case import Case, Rule
from marltui.health.history import History
from marltui.runs.history.metrics import MetricReader
from marltui.runs.run import Run
from marltui.runs.state.findings import Finding, gravest_first

GROUP_RULES: tuple[Rule, ...] = (
    learning.non_finite,
    layers.cut_off,
    layers.not_optimized,
    layers.saturated,
    layers.dead_units,
    layers.still_weights,
    learning.log_probs,
    learning.large_steps,
    learning.entropy_collapse,
    learning.blind_critic,
    learning.runaway_q,
    task.constant_reward,
    task.no_episodes,
    task.unscaled_input,
    task.agent_behind,
    returns.not_learning,
    returns.fallen_return,
    sharing.split,
    sharing.merge,
)
# These rules need no metric that only marltui's own learner has, and no key of its config.
ANY_TRAINERS_RULES: tuple[Rule, ...] = (
    learning.non_finite_loss,
    task.constant_reward,
    returns.not_learning,
    returns.fallen_return,
)
RUN_RULES: tuple[Rule, ...] = (memory.memory_growth, score.flat_score)

# Within a module, the rule on the left follows from any of those on the right.
_CAUSES = {
    "cut_off": ("dead_units", "saturated", "entropy_collapse"),
    "still_weights": ("cut_off", "dead_units", "saturated", "entropy_collapse"),
    "blind_critic": ("cut_off", "dead_units", "saturated", "still_weights"),
    "not_learning": ("fallen_return",),
}


def examine(run: Run) -> list[Finding]:
    """The findings for a run, from its folder alone."""
    run.manifest()  # refuses a newer format
    progress, history = run.progress(), History(MetricReader(run.metrics_path).read())
    if progress.unfinished_row:
        history.add(history.iteration + 1, progress.unfinished_row)
    groups = {
        name: group.agents
        for name, group in progress.groups.items()
        if group.plays is None or f"grad_norm/{name}" in history.tracks
    }
    settings = {"settings": progress.external.settings} if progress.external else {}
    return diagnose(run, run.config() | settings, history, groups)


def diagnose(
    run: Run, config: Mapping[str, Any], history: History, groups: Mapping[str, Sequence[str]]
) -> list[Finding]:
    own = ANY_TRAINERS_RULES if "command" in config else GROUP_RULES
    cases = [(Case(run, config, history, name, each), own) for name, each in groups.items()]
    findings = [
        Finding(
            rule=rule.__name__,
            severity=symptom.severity,
            group=case.group,
            subject=symptom.subject,
            message=symptom.message,
            fix=symptom.fix,
            evidence={key: history.tracks[key].latest for key in symptom.keys},
            sharing=symptom.sharing,
        )
        for case, rules in (*cases, (Case(run, config, history, None), RUN_RULES))
        for rule in rules
        for symptom in rule(case)
    ]
    present = {finding.identity for finding in findings}

    def is_explained(finding: Finding) -> bool:
        rule, group, module = finding.identity
        return any((cause, group, module) in present for cause in _CAUSES.get(rule, ()))

    return gravest_first(finding for finding in findings if not is_explained(finding))
