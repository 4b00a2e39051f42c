"""A report as rows: short ones to read, and complete ones for other programs."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from marltui import formatting
from marltui.reports.comparison import Report
from marltui.reports.results import Result, Standing
from marltui.reports.statistics import Estimate

COLUMNS = (
    *("task", "group", "metric", "statistic", "variant", "settings", "over", "runs", "frames"),
    *("value", "low", "high", "seeds", "failed", "scored_by"),
)


def heading(report: Report, result: Result) -> str:
    frames = " and ".join(map(formatting.number, sorted(set(result.tasks.values()))))
    direction = ", lower is better" if report.mode == "min" else ""
    title = f"{report.name_of(result.group)} on {report.place_of(result)}"
    return f"{title}: {report.measure} at {frames} frames{direction}"


def summary(
    report: Report, result: Result, rival: str, short: bool = False
) -> list[tuple[str, ...]]:
    """The titles, then a row for each variant, with its chance of beating the `rival`."""
    chances = {x.variant: x.probability for x in result.improvements if x.over == rival}
    chances |= {x.over: _opposite(x.probability) for x in result.improvements if x.variant == rival}
    interval = f"{report.confidence:.0%} interval"
    rows: list[tuple[str, ...]]
    rows = [("", "Settings", "Runs", "IQM", interval, f"P(beats {rival})", interval)]
    for standing in result.standings:
        name, iqm, chance = standing.variant, standing.iqm, chances.get(standing.variant)
        score = formatting.number(iqm.value), _interval(iqm)
        odds = (f"{chance.value:.2f}", _interval(chance, "{:.2f}")) if chance else ("", "")
        rows.append((name, report.label(name, short), standing.count, *score, *odds))
    for name in sorted(result.failed.keys() - {standing.variant for standing in result.standings}):
        count = f"0, {result.failed[name]} failed"
        rows.append((name, report.label(name, short), count, "", "", "", ""))
    return [row if chances else row[:-2] for row in rows]


def records(report: Report) -> Iterator[dict[str, Any]]:
    """A record for each estimate, with keys among `COLUMNS`."""
    for result in report.results:
        scored = {"frames": min(result.tasks.values()), "scored_by": report.scored_by}
        for standing in result.standings:
            name = standing.variant
            about = _about(report, result, standing)
            yield about | scored | {"statistic": "iqm"} | asdict(standing.iqm)
            for each in result.improvements:
                if each.variant == name:
                    pair = {"statistic": "probability_of_improvement", "over": each.over}
                    yield about | scored | pair | asdict(each.probability)
            yield from _curve(about, standing)
    for result in report.training:
        for standing in result.standings:
            yield from _curve(_about(report, result, standing), standing)


def _about(report: Report, result: Result, standing: Standing) -> dict[str, Any]:
    return {
        "task": " ".join(result.tasks),
        "group": result.group,
        "metric": report.metric,
        "variant": standing.variant,
        "settings": report.label(standing.variant, short=False),
        "runs": len(standing.scores),
        "seeds": standing.seeds,
        "failed": standing.failed,
    }


def _curve(about: dict[str, Any], standing: Standing) -> Iterator[dict[str, Any]]:
    for frames, point in zip(standing.frames, standing.curve, strict=True):
        yield about | {"statistic": "curve", "frames": frames} | asdict(point)


def _opposite(chance: Estimate) -> Estimate:
    if chance.low is None or chance.high is None:
        return Estimate(1 - chance.value)
    return Estimate(1 - chance.value, 1 - chance.high, 1 - chance.low)


def _interval(estimate: Estimate, pattern: str | None = None) -> str:
    if estimate.low is None or estimate.high is None:
        return "none"
    spell = pattern.format if pattern else formatting.number
    return f"{spell(estimate.low)} to {spell(estimate.high)}"
