"""What goes under a sweep's runs: their curves and which settings mattered, or a trial's bands."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from marltui import formatting
from marltui.errors import MarltuiError
from marltui.reports.importance import as_numbers, importances
from marltui.reports.samples import Track, common_grid, read_track
from marltui.runs.control.status import Status
from marltui.runs.run import Run
from marltui.runs.state.records import State
from marltui.runs.studies import Search, StudyFolder, Trial
from marltui.tui.controls import Cursor
from marltui.tui.draw import marks
from marltui.tui.draw.plot import AUTO, Curve, Lens, plot, plot_over_frames
from marltui.tui.draw.text import Block, beside, fit, rule, sized, wrap
from marltui.tui.draw.theme import series_role

MOST_CURVES, MOST_POINTS = 60, 200
BAR_WIDTH = 8


class Standings(NamedTuple):
    study: Trial | Search | None = None
    orphaned: bool = False
    tracks: dict[str, Track] = {}
    read_at: dict[str, tuple[str, int]] = {}
    """Each track's key and iteration, kept beside the tracks because two reads can overlap."""


class Leaderboard:
    def __init__(self, sweep: str) -> None:
        self._folder, self._standings = StudyFolder(sweep), Standings()
        self._setting = Cursor()

    def do_group(self, step: int) -> None:
        self._setting.cycle(step)

    def read(self, runs: Sequence[Status]) -> bool:
        """Read the study and the curves, off the UI thread. Returns whether anything is new."""
        earlier, study = self._standings, None
        with suppress(MarltuiError, OSError):
            study = self._folder.read()
        orphaned = bool(study and not study.ended and not self._folder.has_controller())
        wanted = {
            run.id: (_key_of(study, rivals), run.iteration)
            for rivals in _by_game(runs).values()
            for run in sorted(rivals, key=_best_first)[:MOST_CURVES]
        }
        tracks = {name: track for name, track in earlier.tracks.items() if name in wanted}
        start = study.iteration if isinstance(study, Trial) else 0
        for run in (run for run in runs if wanted.get(run.id) != earlier.read_at.get(run.id)):
            key, _ = wanted.get(run.id, ("", 0))
            with suppress(MarltuiError, OSError):
                if key and (track := read_track(Run(run.path), key, start)):
                    tracks[run.id] = _thinned(track)
        changed = (wanted, study, orphaned) != (earlier.read_at, earlier.study, earlier.orphaned)
        self._standings = Standings(study, orphaned, tracks, wanted)
        return changed

    def draw(self, runs: Sequence[Status], chosen: str | None, width: int, height: int) -> Block:
        """Draw the panels for the runs that play the chosen run's game."""
        study, orphaned, *_ = self._standings
        games, game = _by_game(runs), next((run.game for run in runs if run.id == chosen), "")
        runs = games.get(game, runs)
        key = _key_of(study, runs)
        words = "Its controller is gone. p goes on." if orphaned else str(study or "")
        if any(run.by_final for run in runs) and not study:
            words = "Ranked by the final evaluation. The curves are of training."
        if len(games) > 1:
            words = f"Each task is ranked apart. Below: {game}. {words}"
        above = wrap(words, width, "warn" if orphaned else "bold")[:2] if words else []
        rest = height - len(above)
        if isinstance(study, Trial):
            legend = [("A without", series_role(0)), ("  B with the change ", series_role(1))]
            title = f"{key}, each in its own game" if study.episodes else key
            heading = [*fit(rule(title, width), max(width - 30, 1)), (" ", ""), *legend]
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
        """Runs that were cut short lie faint behind the others, and the chosen one lies on top."""
        tracks, longest = self._standings.tracks, max(run.frames for run in runs)

        def role(run: Status) -> str:
            cut_short = run.state.ended and (
                run.state is not State.FINISHED or run.frames < longest
            )
            return "accent bold" if run.id == chosen else "faint" if cut_short else series_role(1)

        curves = [Curve(*tracks[run.id][:2], role(run)) for run in runs if run.id in tracks]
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
            name = [(key.rpartition(".")[2], "bold" if key == self._setting.item else "muted")]
            bar = marks.bar(shares[key], BAR_WIDTH, "accent")
            lines.append([*fit(name, width - BAR_WIDTH - 5), *bar, (f"{shares[key]:5.0%}", "")])
        key = self._setting.item or ""
        scored = [run for run in runs if math.isfinite(run.merit) and key in _swept(run)]
        return [*lines, *_scatter(scored, key, chosen, width, height - len(lines))]


def _by_game(runs: Sequence[Status]) -> dict[str, list[Status]]:
    games: dict[str, list[Status]] = {}
    for run in runs:
        games.setdefault(run.game, []).append(run)
    return games


def _key_of(study: Trial | Search | None, runs: Sequence[Status]) -> str:
    return study.score.key if study else next(filter(None, (x.ranked_by for x in runs)), "")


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
    dots = []
    for n, run in sorted(enumerate(runs), key=lambda pair: pair[1].id == chosen):
        role, glyph = ("accent", "O") if run.id == chosen else (series_role(1), "o")
        dots.append(Curve(xs[n : n + 1], np.array([run.ranked_value]), role, glyph))
    return plot(dots, Lens(xs.min(), xs.max()), width, height, ticks=ends)


def _chart(curves: Sequence[Curve], width: int, height: int) -> Block:
    if not curves:
        return wrap("No run has a score yet.", width, "muted")
    return plot_over_frames(curves, width, height, smoothing=0 if curves[0].band else AUTO)


def _thinned(track: Track) -> Track:
    grid = track.frames[:: -math.ceil(len(track.frames) / MOST_POINTS)][::-1]
    return Track(grid, track.on(grid), np.ones(len(grid)))


def _swept(run: Status) -> dict[str, str]:
    return {key: value for key, _, value in (text.partition("=") for text in run.swept)}


def _best_first(run: Status) -> tuple[bool, float]:
    return run.state.ended, -run.merit
