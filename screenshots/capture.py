"""Regenerate the pictures in this folder from a real run. Takes a few minutes."""

import asyncio
import html
import os
import re
import tempfile
from pathlib import Path

from marltui.config.compose import compose
from marltui.runs.commands import Checkpoint, Kill, Share
from marltui.supervisor import launching
from marltui.supervisor.steering import submit
from marltui.tui.app import Dashboard

HERE = Path(__file__).parent
SHOTS = {
    "overview": ((124, 38), []),
    "overview-80x24": ((80, 24), []),
    "sharing": ((80, 24), ["s"]),
    "agents": ((80, 24), ["2"]),
    "edit": ((80, 24), ["e"]),
    "undo": ((80, 24), ["u"]),
}

CELL_WIDTH, CELL_HEIGHT = 12.2, 24.4  # in Rich's SVG
BRAILLE_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))


def as_dots(match):
    """Few monospace fonts have Braille, and a stand-in font would shift the charts."""
    style, left, baseline, text = (
        match[1],
        float(match[2]),
        float(match[3]),
        html.unescape(match[4]),
    )
    if not all("\u2800" <= character <= "\u28ff" for character in text):
        return match[0]
    dots = [
        f"M{left + (cell + 0.25 + x / 2) * CELL_WIDTH - 2:.0f} "
        f"{baseline + (y / 4 - 0.7) * CELL_HEIGHT:.0f}h4v4h-4z"
        for cell, character in enumerate(text)
        for bit, (x, y) in enumerate(BRAILLE_DOTS)
        if ord(character) >> bit & 1
    ]
    return f'<path class="{style}" d="{"".join(dots)}"/>'


def self_contained(svg):
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code,", "Menlo, DejaVu Sans Mono,")
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    return re.sub(
        r'<text class="([^"]+)" x="([^"]+)" y="([^"]+)"[^>]*>([^<]+)</text>', as_dots, svg
    )


async def shoot(run, name, size, keys):
    app = Dashboard(run)
    async with app.run_test(size=size) as pilot:
        await pilot.pause(2)
        await pilot.press(*keys)
        await pilot.pause(1)
        (HERE / f"{name}.svg").write_text(self_contained(app.export_screenshot()))


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ["MARLTUI_HOME"] = home
        run = launching.launch(compose(["experiment.max_n_iters=100"]), "calm-otter")
        try:
            for iteration, command in (
                (24, Share(sharing=False, group="adversary")),
                (44, Checkpoint()),
            ):
                next(status for status in run.watch() if status.iteration >= iteration)
                submit(run, command).wait()
            for name, (size, keys) in SHOTS.items():
                asyncio.run(shoot(run, name, size, keys))
        finally:
            submit(run, Kill()).wait()


if __name__ == "__main__":
    main()
