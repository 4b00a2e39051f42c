"""A report as one HTML page that needs no other file: the table, curves, settings and notes."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from marltui.config.dotted import spelled
from marltui.reports import figure, paper
from marltui.reports.comparison import Report

WIDTH_INCHES = 9
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em; }
table { border-collapse: collapse; display: block; overflow-x: auto; }
th, td { padding: 0.3em 0.9em; text-align: left; vertical-align: top; }
tr { border-bottom: 1px solid #ccc; }
small { color: #555; white-space: nowrap; }
img { width: 100%; }
"""


def html(report: Report, title: str | None) -> str:
    def spell(cell: paper.Cell) -> str:
        value = f"<b>{cell.value}</b>" if cell.is_best else cell.value
        return f"{value} <small>{cell.interval} {cell.runs}</small>"

    heading = escape(title or report.name_of(report.metric))
    figure.save(report, curves := io.BytesIO(), "curves", WIDTH_INCHES, file_format="svg")
    picture = f"data:image/svg+xml;base64,{base64.b64encode(curves.getvalue()).decode()}"
    variants = [
        [
            escape(report.label(each.name)),
            "<br>".join(escape(f"{key}={spelled(x)}") for key, x in each.settings.items()),
            escape(", ".join([*each.runs, *(f"{run} (failed)" for run in each.failed)])),
        ]
        for each in report.variants
    ]
    common = [[escape(key), escape(spelled(x))] for key, x in report.settings.items()]
    parts = [
        f'<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{heading}</title>',
        f"<style>{_STYLE}</style>\n<h1>{heading}</h1>",
        f"<p>{escape(paper.caption(report, None))}</p>",
        _table(paper.grid(report, escape, spell)),
        f'<h2>Training</h2>\n<img alt="Curves over the frames" src="{picture}">',
        *(["<h2>Notes</h2>"] if report.notes else []),
        *(f"<p>{escape(note)}</p>" for note in report.notes),
        "<h2>Settings</h2>",
        _table([["", "Its own", "Runs"], *variants]),
        "<details>\n<summary>Those that all runs share</summary>",
        _table([["Key", "Value"], *common]),
        "</details>\n</html>",
    ]
    return "\n".join(parts)


def _table(rows: Sequence[Sequence[str]]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"

    return "\n".join(["<table>", row("th", rows[0]), *(row("td", x) for x in rows[1:]), "</table>"])
