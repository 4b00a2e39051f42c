"""`python -m marltui.learner.answers.exporting RUN_FOLDER OUT`

Takes what to export as JSON on stdin. Prints the program's inputs and outputs, or an `error`.
"""

import json
import sys
from pathlib import Path
from typing import Any

from marltui.learner.answers.answering import answer
from marltui.runs.run import Run


def main(folder: str, out: str) -> dict[str, Any]:
    from marltui.learner.export.files import export  # env workers load this module again

    return export(Run(Path(folder)), out=Path(out), **json.load(sys.stdin))


if __name__ == "__main__":
    answer(lambda: main(*sys.argv[1:]))
