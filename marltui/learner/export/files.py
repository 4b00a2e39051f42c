"""Tracing a checkpoint's policies, and saving them for torch or for ONNX Runtime."""

import io
import json
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from marltui.learner.checkpoints.loading import CPU, load_groups
from marltui.learner.envs.factory import make_env
from marltui.learner.export.actors import AgentActor, GroupActor, Program
from marltui.learner.tensors import Tensors
from marltui.runs.run import Run

ABOUT = "policy.json"
# Tracing would take a size of 1 for a constant.
EXAMPLE_BATCH = 2


def export(
    run: Run, checkpoint: str, group: str | None, agent: str | None, out: Path, onnx: bool
) -> dict[str, Any]:
    """One agent, one group, or else every group. Returns what the file says about itself."""
    torch.distributions.Distribution.set_default_validate_args(False)  # those branch on the data
    config, groups = load_groups(run, checkpoint)
    with closing(make_env(config, EXAMPLE_BATCH, 0, CPU, training=False)) as env:
        views = env.reset_all()
    chosen = {name: each for name, each in groups.items() if group in (None, name)}
    program = Program(
        {
            f"{name}." if len(chosen) > 1 else "": (
                AgentActor(each, views[name], agent) if agent else GroupActor(each, views[name])
            )
            for name, each in chosen.items()
        }
    )
    example = tuple(program.example.values())
    about = {
        "run": run.id,
        "checkpoint": checkpoint,
        "agents": {name: [agent] if agent else list(x.spec.agents) for name, x in chosen.items()},
        "inputs": _described(program.example),
        "outputs": _described(program.named_outputs(*example)),
    }
    batches = tuple({0: Dim.DYNAMIC} for _ in example)
    traced = torch.export.export(program, example, dynamic_shapes=(batches,))
    out.write_bytes(_as_onnx(traced, about) if onnx else _as_archive(traced, about))
    return about


def _described(tensors: Tensors) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": ["batch", *x.shape[1:]], "dtype": str(x.dtype).split(".")[1]}
        for name, x in tensors.items()
    ]


def _as_archive(traced: ExportedProgram, about: dict[str, Any]) -> bytes:
    torch.export.save(traced, archive := io.BytesIO(), extra_files={ABOUT: json.dumps(about)})
    return archive.getvalue()


def _as_onnx(traced: ExportedProgram, about: dict[str, Any]) -> bytes:
    inputs, outputs = ([each["name"] for each in about[side]] for side in ("inputs", "outputs"))
    converted = torch.onnx.export(traced, input_names=inputs, output_names=outputs, verbose=False)
    assert converted is not None, "only the older exporter returns nothing"
    converted.rename_axes(
        {str(x.shape[0]): "batch" for x in converted.model.graph.inputs if x.shape}
    )
    converted.model.metadata_props[ABOUT] = json.dumps(about)
    return bytes(converted.model_proto.SerializeToString())
