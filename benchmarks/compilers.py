"""One traced step through three compilers: the time to compile it, and to run it for 60 envs.

It needs `pip install numba warp-lang`.
"""

import argparse
import importlib
import math
import multiprocessing
import sys
import tempfile
import time
import timeit
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from common import describe_machine
from simulator import N_ENVS, make

from marltui.learner.envs.compiled import builder, llvm, program
from marltui.learner.envs.compiled.kernel import LANES, Kernel
from marltui.learner.envs.compiled.scalars import in_order
from marltui.learner.envs.vmas import VmasEnvs

PATIENCE_SECONDS = 180
INFIX = {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "xor": "!="}
INFIX |= {"fcmp olt": "<", "fcmp ole": "<=", "fcmp oeq": "=="}
NUMBA = """import numba, numpy as lib
from numpy import float32 as float, float64 as double, bool_ as i1
@numba.njit
def select(condition, one, other): return one if condition else other
@numba.njit(error_model="numpy")
def step(given, results):
  for env in range(given.shape[1]):
"""
WARP = """import warp as lib
from warp import float32 as float, float64 as double, bool as i1, where as select
@lib.kernel(enable_backward=False)
def step(given: lib.array2d(dtype=double), results: lib.array2d(dtype=double)):
    env = lib.tid()
"""


def traced(scenario):
    """The step's graph of scalars, and the kernel that marltui makes of it."""
    settings = make(VmasEnvs, scenario)._settings
    with patch.object(program, "compile_program", wraps=llvm.compile_program) as spy:
        compiled = builder.build(settings, llvm.target_for(settings.device))
    return spy.call_args_list[0].args[0], compiled.variants[0].step


def source(graph, header):
    """A statement for each scalar. Also returns how many inputs and results there are."""
    results = [*graph.changes, *(x for _, scalars in graph.outputs for x in scalars)]
    names, inputs, lines = {}, {}, []
    for scalar in in_order(results):
        operation, operands = scalar.operation, [names[x] for x in scalar.operands]
        if operation == "constant":
            value = f"{scalar.kind}({np.nan_to_num(scalar.detail, posinf=1e30, neginf=-1e30)})"
            value = f"double({int(scalar.detail)}) != double(0)" if scalar.kind == "i1" else value
        elif operation == "given":
            value = f"given[{inputs.setdefault(scalar, len(inputs))}, env]"
            value = f"{value} != double(0)" if scalar.kind == "i1" else f"{scalar.kind}({value})"
        elif operation in INFIX:
            value = f" {INFIX[operation]} ".join(operands)
        else:
            forms = {"fneg": "-{}", "fma": "{} * {} + {}", "select": "select({}, {}, {})"}
            forms |= {"cast": scalar.kind + "({})", "fabs": "lib.abs({})"}
            value = forms.get(operation, f"lib.{operation}({{}})").format(*operands)
        names[scalar] = f"v{len(names)}"
        lines.append(f"{names[scalar]} = {value}")
    lines += [f"results[{row}, env] = double({names[x]})" for row, x in enumerate(results)]
    return header + "".join(f"    {line}\n" for line in lines), len(inputs), len(results)


def with_llvmlite(graph, code, _folder):
    llvm.compile_program(graph, llvm.target_for(cpu := torch.device("cpu")))
    kernel = Kernel(code, N_ENVS, cpu)
    state = torch.rand(math.ceil(N_ENVS / LANES), graph.n_state_rows, LANES, dtype=torch.double)
    inputs = [torch.rand(N_ENVS, *port.shape) for port in code.inputs]
    return lambda: kernel(state, inputs)


def imported(graph, header, folder):
    text, *sizes = source(graph, header)
    (folder / "generated.py").write_text(text)
    sys.path.insert(0, str(folder))
    arrays = [np.random.default_rng(0).random((size, N_ENVS)) for size in sizes]
    return importlib.import_module("generated").step, arrays


def with_numba(graph, _code, folder):
    step, arrays = imported(graph, NUMBA, folder)
    return lambda: step(*arrays)


def with_warp(graph, _code, folder):
    import warp

    warp.config.kernel_cache_dir, warp.config.quiet = str(folder), True
    step, arrays = imported(graph, WARP, folder)
    arrays = [warp.array(each, device="cpu") for each in arrays]
    return lambda: warp.launch(step, N_ENVS, arrays, device="cpu")


def measure(scenario, compiler):
    graph, code = traced(scenario)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        (step := compiler(graph, code, Path(folder)))()
        compiling = time.perf_counter() - began
    seconds = min(timeit.repeat(step, number=100, repeat=5)) / 100
    print(f"{compiling:.1f} s to compile, {seconds * 1e6:.0f} µs a step", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=["simple_tag", "navigation"])
    print(describe_machine())
    for scenario in parser.parse_args().scenarios:
        for compiler in (with_llvmlite, with_numba, with_warp):
            print(f"{scenario}, {compiler.__name__.removeprefix('with_')}: ", end="", flush=True)
            context = multiprocessing.get_context("spawn")
            (process := context.Process(target=measure, args=(scenario, compiler))).start()
            process.join(PATIENCE_SECONDS)
            if process.is_alive():
                process.kill()
                print(f"not compiled after {PATIENCE_SECONDS} s")


if __name__ == "__main__":
    main()
