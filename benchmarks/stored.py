"""Long runs, whose results are kept in `benchmarks/results/`. They go on where they left off."""

import json
from pathlib import Path

import marltui
from marltui.errors import UsageError

RESULTS = Path(__file__).with_name("results")
POINTS = 50


def finished(name, *overrides, config=None):
    """The run of that name in the run home, which is launched or resumed if it has to be."""
    try:
        run = marltui.Run(name)
    except UsageError:
        run = None
    if run is None or run.id != name:
        run = marltui.launch("experiment.threads=1", *overrides, name=name, config=config)
    elif run.status()["state"] in ("stopped", "lost"):
        run.resume()
    run.wait()
    return run


def mean_return(rows, key="team_return"):
    """Over the rows' episodes. One iteration may hold only the good ones, which end early."""
    ended = [row for row in rows if "episodes" in row]
    return sum(row[key] * row["episodes"] for row in ended) / sum(row["episodes"] for row in ended)


def curve(run):
    """Frames, and the team's training return over the stretch that ends there."""
    rows = [row for row in run.metrics("frames", "episodes", "team_return") if "episodes" in row]
    size = -(-len(rows) // POINTS)
    stretches = (rows[start : start + size] for start in range(0, len(rows), size))
    return [[int(each[-1]["frames"]), float(f"{mean_return(each):.4g}")] for each in stretches]


def read(name):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def remembered(name, key, measure):
    if key not in read(name):
        store(name, key, measure(key))
    return read(name)[key]


def store(name, key, result):
    """One line for each run."""
    lines = (f"{json.dumps(k)}: {json.dumps(x)}" for k, x in (read(name) | {key: result}).items())
    (path := RESULTS / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(sorted(lines)) + "\n}\n")
