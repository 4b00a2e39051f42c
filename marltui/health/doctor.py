"""Every rule, applied to each group. A finding that another one explains is left out."""

from collections.abc import Mapping, Sequence
from typing import Any

from marltui.health import layers, learning, memory, returns, sharing, task
from marltui.health.case import Case, Rule
from marltui.health.history import History
from marltui.runs.findings import Finding, gravest_first
from marltui.runs.metrics import MetricReader
from marltui.runs.run import Run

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
# These need no metric that only marltui's own learner has, and no key of its config.
ANY_TRAINERS_RULES: tuple[Rule, ...] = (
    learning.non_finite_loss,
    task.constant_reward,
    returns.not_learning,
    returns.fallen_return,
)
RUN_RULES: tuple[Rule, ...] = (memory.memory_growth,)

# Within a module, each of these follows from any of those.
_CAUSES = {
    "cut_off": ("dead_units", "saturated", "entropy_collapse"),
    "still_weights": ("cut_off", "dead_units", "saturated", "entropy_collapse"),
    "blind_critic": ("cut_off", "dead_units", "saturated", "still_weights"),
    "not_learning": ("fallen_return",),
}


def examine(run: Run) -> list[Finding]:
    """From the run folder alone."""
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
    return gravest_first(
        finding
        for finding in findings
        if not any(
            (cause, *finding.identity[1:]) in present for cause in _CAUSES.get(finding.rule, ())
        )
    )
