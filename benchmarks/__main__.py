"""Runs a benchmark, or one part of it, and prints its figures as Markdown tables.

The exit status is 1 if a figure misses its target, and else 2 if a part can't run here.
"""

import argparse
import importlib
import os
import platform
import sys
from contextlib import nullcontext
from pathlib import Path

from benchmarks.support.runner import Missed, Part, UnavailableError, options, scratch_home

NAMES = sorted(file.stem for file in Path(__file__).parent.glob("[a-z]*.py"))


def make_parser():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("name", choices=NAMES)
    add("words", nargs="*", metavar="[PART] CASE", help="by default, all of them")
    add("--list", action="store_true", help="show the parts and their cases")
    add("--quick", action="store_true", help="only show that it runs, on one tiny case")
    add("--algorithms", nargs="+", help="for the parts that go through all algorithms")
    add("--checkout", type=Path, help="another version of marltui, for `speed checkout`")
    add("--gpu", action="store_true", help="for the parts of `speed` that can use one")
    add("--precision", help="for `speed benchmarl`; by default fp32, and auto if that is bf16")
    add("--rounds", type=int, help="how often the sides of `speed` take turns; by default 3")
    add("--peer", type=Path, help="BenchMARL's environment; by default in marltui's cache")
    add("--install-peer", action="store_true", help="make that environment if it is missing")
    add("--jaxmarl", type=Path, help="a clone of JaxMARL's repository, for `speed jaxmarl`")
    add("--jaxmarl-python", help="the Python that has it installed; by default this one")
    add("--seed", type=int, help="for `soak kills`")
    return parser


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"


def print_table(rows):
    """Prints each row as it comes. Returns whether any figure missed its target."""
    columns, missed = None, False
    for row in rows:
        if list(row) != columns:
            columns = list(row)
            print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
        missed |= any(isinstance(cell, Missed) for cell in row.values())
    return missed


def run(part, cases):
    """Returns the part's exit status."""
    print(f"\n## {options.name} {part.name}", flush=True)
    cases = cases or list(part.cases or ())[: 1 if options.quick else None]
    try:
        with nullcontext() if part.keeps_runs and not options.quick else scratch_home():
            return int(print_table(part.measure() if part.cases is None else part.measure(cases)))
    except UnavailableError as error:
        print(f"\nNot run: {error}")
        return 2


def main(arguments=None):
    (parser := make_parser()).parse_intermixed_args(arguments, options)
    module = importlib.import_module(f"benchmarks.{options.name}")
    parts = {each.name: each for each in vars(module).values() if isinstance(each, Part)}
    chosen, cases = list(parts.values()), options.words
    if cases and cases[0] in parts:
        chosen, cases = [parts[cases[0]]], cases[1:]
    elif cases and len(parts) > 1:
        parser.error(f"{options.name} has the parts {', '.join(parts)}")
    if unknown := [case for case in cases if not chosen[0].takes(case)]:
        parser.error(f"{chosen[0].name} has no case {unknown[0]}; see --list")
    if options.list:
        for part in chosen:
            listed = f" [{' '.join(part.cases)}]" if part.cases else ""
            print(f"{part.name}{listed}\n    {part.measure.__doc__.splitlines()[0]}")
        return 0
    print("A quick run, whose figures mean nothing." if options.quick else describe_machine())
    statuses = [run(part, cases) for part in chosen]
    return 1 if 1 in statuses else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
