"""Predicted memory by part, against the room that each device has."""

from marltui import formatting
from marltui.runs.state.forecast import PARTS, Forecast
from marltui.tui.draw.text import Block, Line, joined, width_of
from marltui.tui.draw.theme import series_role

# Neighbours differ in texture as well as in colour.
_LOOKS = dict(zip(PARTS, ("░", "█", "▒", "▓", "▄", "■"), strict=True))
_ROLES = {part: series_role(n - 1) if n else "muted" for n, part in enumerate(PARTS)}


def forecast_lines(forecast: Forecast, width: int) -> Block:
    lines: Block = []
    indent = max(map(len, forecast.sides)) + 1
    for name, side in forecast.sides.items():
        name, parts, peak, room = name.replace("host", "Host"), side.parts, side.peak, side.room
        verdict = (f" {formatting.memory(peak)} at its peak", "")
        if room is not None:
            fits = peak <= room
            words = f" {formatting.memory(peak)} of {formatting.memory(room)} free"
            verdict = (words, "") if fits else (f"{words}: won't fit", "bad bold")
        cells = min(max(width - indent - 38, 8), 60)
        lines.append(
            [(name.ljust(indent), "muted"), *_bar(parts, max(peak, room or 0), cells), verdict]
        )
        lines += _legend(parts, width, indent)
    return lines


def _bar(parts: dict[str, int], whole: int, cells: int) -> Line:
    line: Line = []
    total = 0
    for part in PARTS:
        total += parts.get(part, 0)
        reach = min(round(total / max(whole, 1) * cells), cells)
        line.append((_LOOKS[part] * (reach - width_of(line)), _ROLES[part]))
    return [*line, ("·" * (cells - width_of(line)), "faint")]


def _legend(parts: dict[str, int], width: int, indent: int) -> Block:
    rows: Block = [[]]
    for part in (part for part in PARTS if parts.get(part)):
        size = formatting.memory(parts[part])
        item = [(_LOOKS[part], _ROLES[part]), (f" {part} ", "muted"), (size, "")]
        if rows[-1] and width_of(rows[-1]) + width_of(item) + 2 + indent > width:
            rows.append([])
        rows[-1] = joined([rows[-1], item])
    return [[(" " * indent, ""), *row] for row in rows]
