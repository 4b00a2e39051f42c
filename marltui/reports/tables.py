"""A report as rows: short ones to read, and complete ones for other programs."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from marltui import formatting
from marltui.reports.comparison import Report
from marltui.reports.results import Result
from marltui.reports.statistics import Estimate

COLUMNS = (
    *("task", "group", "metric", "statistic", "variant", "settings", "over", "runs", "frames"),
    *("value", "low", "high"),
)


def heading(report: Report, result: Result) -> str:
    frames = " and ".join(map(formatting.number, sorted(set(result.tasks.values()))))
    return f"{result.title}: {report.metric} at {frames} frames" + ", lower is better" * (
        report.mode == "min"
    )


def summary(report: Report, result: Result, rival: str) -> list[tuple[str, ...]]:
    """The titles, then a row for each variant, with its chance of beating the `rival`."""
    chances = {x.variant: x.probability for x in result.improvements if x.over == rival}
    chances |= {x.over: _opposite(x.probability) for x in result.improvements if x.variant == rival}
    interval = f"{report.confidence:.0%} interval"
    rows = [("", "Settings", "Runs", "IQM", interval, f"P(beats {rival})", interval)]
    for standing in result.standings:
        name, iqm, chance = standing.variant, standing.iqm, chances.get(standing.variant)
        score = formatting.number(iqm.value), _interval(iqm)
        odds = (f"{chance.value:.2f}", _interval(chance, "{:.2f}")) if chance else ("", "")
        rows.append((name, report.label(name), str(len(standing.scores)), *score, *odds))
    return [row if chances else row[:-2] for row in rows]


def records(report: Report) -> Iterator[dict[str, Any]]:
    """One for each estimate, with keys among `COLUMNS`."""
    for result in report.results:
        place = {"task": " ".join(result.tasks), "group": result.group, "metric": report.metric}
        scored = {"frames": min(result.tasks.values())}
        for standing in result.standings:
            name = standing.variant
            own = place | {"variant": name, "settings": report.label(name)}
            about = own | {"runs": len(standing.scores)}
            yield about | scored | {"statistic": "iqm"} | asdict(standing.iqm)
            for each in result.improvements:
                if each.variant == name:
                    pair = {"statistic": "probability_of_improvement", "over": each.over}
                    yield about | scored | pair | asdict(each.probability)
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
