"""Long runs, whose results are kept in `benchmarks/results/`."""

import json

import marltui
from benchmarks.support.runner import ROOT, options, trained

RESULTS = ROOT / "benchmarks" / "results"


def finished(name, *arguments):
    """The run of that name in the run home, which is launched or resumed if it has to be."""
    run = next((each for each in marltui.list_runs() if each.id == name), None)
    if run is None:
        return trained("--name", name, "experiment.threads=1", *arguments)
    if run.status()["state"] in ("stopped", "lost"):
        run.resume()
    run.wait()
    return run


def read(file):
    path = RESULTS / f"{file}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def remembered(file, measure, *settings):
    """The stored result of `measure(name, *settings)`, where `name` is for its run and its line."""
    name = ".".join(map(str, settings))
    if options.quick:
        return measure(name, *settings)
    if name not in read(file):
        result = measure(name, *settings)
        results = read(file) | {name: result}  # another process may have added some meanwhile
        lines = sorted(f"{json.dumps(key)}: {json.dumps(x)}" for key, x in results.items())
        (RESULTS / f"{file}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return read(file)[name]
