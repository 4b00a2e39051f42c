"""What goes under a sweep's runs: their curves and which settings mattered, or a trial's bands."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marltui import formatting
from marltui.errors import MarltuiError
from marltui.reports.importance import as_numbers, importances
from marltui.reports.samples import Track, common_grid, read_track
from marltui.runs.records import State
from marltui.runs.run import Run
from marltui.runs.status import Status
from marltui.runs.studies import Search, StudyFolder, Trial
from marltui.tui.controls import Cursor
from marltui.tui.draw import marks
from marltui.tui.draw.plot import AUTO, Curve, Lens, plot, ticks_under
from marltui.tui.draw.text import Block, Line, beside, fit, rule, sized, wrap
from marltui.tui.draw.theme import series_role

MOST_CURVES, MOST_POINTS = 60, 200
BAR_WIDTH = 8


class Standings(NamedTuple):
    study: Trial | Search | None = None
    orphaned: bool = False
    key: str = ""
    tracks: dict[str, Track] = {}
    read_at: dict[str, tuple[str, int]] = {}
    """Each track's key and iteration. It is kept with them, since two reads can overlap."""


class Leaderboard:
    def __init__(self, sweep: str) -> None:
        self._folder, self._standings = StudyFolder(sweep), Standings()
        self._setting = Cursor()

    def do_group(self, step: int) -> None:
        self._setting.cycle(step)

    def read(self, runs: Sequence[Status]) -> bool:
        """Off the UI thread. Returns whether anything is new."""
        earlier, study = self._standings, None
        with suppress(MarltuiError, OSError):
            study = self._folder.read()
        orphaned = bool(study and not study.ended and not self._folder.has_controller())
        key = study.score.key if study else next(filter(None, (x.ranked_by for x in runs)), "")
        wanted = {x.id: (key, x.iteration) for x in sorted(runs, key=_best_first)[:MOST_CURVES]}
        tracks = {name: track for name, track in earlier.tracks.items() if name in wanted}
        for run in (run for run in runs if wanted.get(run.id) != earlier.read_at.get(run.id)):
            with suppress(MarltuiError, OSError):
                start = study.iteration if isinstance(study, Trial) else 0
                if run.id in wanted and (track := read_track(Run(Path(run.path)), key, start)):
                    tracks[run.id] = _thinned(track)
        changed = (wanted, study, orphaned) != (earlier.read_at, earlier.study, earlier.orphaned)
        self._standings = Standings(study, orphaned, key, tracks, wanted)
        return changed

    def draw(self, runs: Sequence[Status], chosen: str | None, width: int, height: int) -> Block:
        study, orphaned, key, *_ = self._standings
        words = "Its controller is gone. p goes on." if orphaned else str(study or "")
        above = wrap(words, width, "warn" if orphaned else "bold")[:2] if words else []
        rest = height - len(above)
        if isinstance(study, Trial):
            legend = [("A without", series_role(0)), ("  B with the change ", series_role(1))]
            heading = [*fit(rule(key, width), max(width - 30, 1)), (" ", ""), *legend]
            return sized([*above, heading, *_chart(self._bands(study), width, rest - 1)], height)
        candidates = study.candidates if study else []
        repeats = {name for each in candidates for name in each.confirming}
        tried = [run for run in runs if run.id not in repeats]
        shares = self._importances(tried)
        left = width * 3 // 5 if shares else width
        curves = [rule(key, left), *_chart(self._curves(runs, chosen), left, rest - 1)]
        panels = [(sized(curves, rest), left)]
        if shares:
            right = width - left - 1
            panels.append((sized(self._settings(tried, shares, chosen, right, rest), rest), right))
        return [*above, *beside(panels)]

    def _curves(self, runs: Sequence[Status], chosen: str | None) -> list[Curve]:
        """Those that were stopped lie faint behind the others, and the chosen one on top."""
        tracks, longest = self._standings.tracks, max(run.frames for run in runs)

        def role(run: Status) -> str:
            cut_short = run.state.ended and (
                run.state is not State.FINISHED or run.frames < longest
            )
            return "accent bold" if run.id == chosen else "faint" if cut_short else series_role(1)

        curves = [Curve(*tracks[run.id], role(run)) for run in runs if run.id in tracks]
        return sorted(curves, key=lambda curve: (curve.role != "faint", "bold" in curve.role))

    def _bands(self, trial: Trial) -> list[Curve]:
        """Each side's mean, within the range of its seeds."""
        tracks, curves = self._standings.tracks, []
        for arm, tag in enumerate("AB"):
            own = [tracks[name] for name in trial.runs[arm::2] if name in tracks]
            reach = max((track.frames[-1] for track in own), default=0)
            own = [track for track in own if track.frames[-1] == reach]
            if own and len(grid := common_grid(own)):
                values = np.array([track.on(grid) for track in own])
                band = values.min(0), values.max(0)
                curves.append(Curve(grid, values.mean(0), series_role(arm), tag, band))
        return curves

    def _importances(self, runs: Sequence[Status]) -> dict[str, float]:
        scored = [run for run in runs if math.isfinite(run.merit)]
        shares = importances([*map(_swept, scored)], [x.merit for x in scored]) if scored else {}
        self._setting.follow(list(shares))
        return shares

    def _settings(
        self,
        runs: Sequence[Status],
        shares: dict[str, float],
        chosen: str | None,
        width: int,
        height: int,
    ) -> Block:
        lines = [rule("what mattered", width, "[ ] choose" if len(shares) > 1 else "")]
        for key in (self._setting.items[at] for at in self._setting.window(max(height // 3, 1))):
            name: Line = [
                (key.rpartition(".")[2], "bold" if key == self._setting.item else "muted")
            ]
            bar = marks.bar(shares[key], BAR_WIDTH, "accent")
            lines.append([*fit(name, width - BAR_WIDTH - 5), *bar, (f"{shares[key]:5.0%}", "")])
        key = self._setting.item or ""
        scored = [run for run in runs if math.isfinite(run.merit) and key in _swept(run)]
        return [*lines, *_scatter(scored, key, chosen, width, height - len(lines))]


def _scatter(
    runs: Sequence[Status], key: str, chosen: str | None, width: int, height: int
) -> Block:
    """The score against one setting, on a log scale if that spans a factor of ten."""
    values = [_swept(run)[key] for run in runs]
    names = sorted({*values})
    if (xs := as_numbers(values)) is None:
        xs, ends = np.array([*map(names.index, values)], float), (names[0], names[-1])
    else:
        ends = formatting.number(xs.min()), formatting.number(xs.max())
        xs = np.log(xs) if 0 < 10 * xs.min() <= xs.max() else xs
    dots = [
        Curve(xs[n : n + 1], np.array([run.ranked_value]), *_dot(run.id == chosen))
        for n, run in sorted(enumerate(runs), key=lambda pair: pair[1].id == chosen)
    ]
    body = plot(dots, Lens(xs.min(), xs.max()), width, height - 1)
    return [*body, ticks_under(body, *ends, width)] if body else []


def _dot(chosen: bool) -> tuple[str, str]:
    return ("accent", "O") if chosen else (series_role(1), "o")


def _chart(curves: Sequence[Curve], width: int, height: int) -> Block:
    if not curves:
        return wrap("No run has a score yet.", width, "muted")
    start, stop = min(each.x[0] for each in curves), max(each.x[-1] for each in curves)
    lens = Lens(start, stop, smoothing=0 if curves[0].band else AUTO)
    body = plot(curves, lens, width, height - 1)
    ends = formatting.number(start), f"{formatting.number(stop)} frames"
    return [*body, ticks_under(body, *ends, width)] if body else []


def _thinned(track: Track) -> Track:
    grid = track.frames[:: -math.ceil(len(track.frames) / MOST_POINTS)][::-1]
    return Track(grid, track.on(grid))


def _swept(run: Status) -> dict[str, str]:
    return {key: value for key, _, value in (text.partition("=") for text in run.swept)}


def _best_first(run: Status) -> tuple[bool, float]:
    return run.state.ended, -run.merit
