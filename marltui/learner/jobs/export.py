"""A checkpoint's policies, traced and saved for torch or for ONNX Runtime."""

import copy
import io
import json
import math
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from marltui.errors import UsageError
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.checkpoints.loader import CPU, opened
from marltui.learner.data.collection import Acting
from marltui.learner.data.evaluation import acting_in
from marltui.learner.data.rehearsal import play_at_random
from marltui.learner.envs.factory import make_env
from marltui.learner.envs.grouped import View
from marltui.learner.models.stacked import Stacked, block_by_block
from marltui.learner.models.stages import GroupStage
from marltui.learner.opponents.players import learned
from marltui.learner.tensors import Tensors, take
from marltui.runs.run import Run

ABOUT = "policy.json"
# Tracing would take a size of 1 for a constant.
EXAMPLE_BATCH = 2


def export(
    folder: str,
    checkpoint: str,
    group: str | None,
    agent: str | None,
    out: str,
    onnx: bool,
    greedy: bool = False,
) -> dict[str, Any]:
    """One agent, one group, or else every group. Returns what the file says about itself."""
    torch.distributions.Distribution.set_default_validate_args(False)  # those branch on the data
    with (
        opened(run := Run(Path(folder)), checkpoint) as (config, algorithms, carry_over, _),
        closing(make_env(config, 1, 0, CPU, training=False, carry_over=carry_over)) as env,
    ):
        play_at_random(env)  # which shows whether it masks
        views = take(env.reset_all(), [0] * EXAMPLE_BATCH)
    masks = {name: name in env.masking for name in algorithms}
    acting = "greedy" if greedy else acting_in(config, algorithms)
    seats = learned(config, algorithms)
    played_for = [name for name, each in algorithms.items() if each.spec.agents[0] not in seats]
    if group in played_for:
        raise UsageError(f"Group {group} was played by {config.plays[group]}, and has no policy.")
    chosen = {
        name: seats[each.spec.agents[0]][0]
        for name, each in algorithms.items()
        if group in (None, name) and name not in played_for
    }
    if agent is not None:  # under self-play, its policy may be another group's
        agent = seats[agent][0].spec.agents[seats[agent][1]]
    program = Program(
        {
            f"{name}." if len(chosen) > 1 else "": (
                AgentActor(each, views[name], masks[name], acting, agent)
                if agent
                else GroupActor(each, views[name], masks[name], acting)
            )
            for name, each in chosen.items()
        }
    )
    example = tuple(program.example.values())
    # Asked to sample, DDPG and ε-greedy Q-learning still draw nothing.
    before, outputs = torch.get_rng_state(), program.named_outputs(*example)
    about = {
        "acting": "greedy" if torch.get_rng_state().equal(before) else "sample",
        "run": run.id,
        "checkpoint": checkpoint,
        "agents": {name: [agent] if agent else list(x.spec.agents) for name, x in chosen.items()},
        "inputs": _described(program.example),
        "outputs": _described(outputs),
    }
    batches = tuple({0: Dim.DYNAMIC} for _ in example)
    traced = torch.export.export(program, example, dynamic_shapes=(batches,))
    Path(out).write_bytes(_as_onnx(traced, about) if onnx else _as_archive(traced, about))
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


class GroupActor(nn.Module):
    """Tensors are `[batch, agents, ...]`.

    `memory` is all that one step hands to the next: the RNN state, then the inputs about the past.
    """

    def __init__(self, algorithm: Algorithm, view: View, masked: bool, acting: Acting) -> None:
        """`view` shows the types that the env gives."""
        super().__init__()
        self._algorithm, self.network = algorithm, copy.deepcopy(algorithm.policy.network)
        self._agents, self._acting = slice(None), acting
        self._entries = _names("observation", algorithm.inputs.env_spec.observation)
        self.example = {name: view.observation[entry] for entry, name in self._entries.items()}
        if masked and view.action_mask.shape[-1]:
            self.example["action_mask"] = view.action_mask
        if algorithm.acts_together:
            others = (x.network for name, x in algorithm.modules.items() if name != "policy")
            self.others = nn.ModuleList(others)
        if algorithm.acts_together or any(
            isinstance(x, GroupStage) for x in self.network.modules()
        ):
            self.example["alive"] = view.alive
        first = algorithm.inputs.shown(view).observation
        self._past = {name: first[name].dtype for name in algorithm.inputs.past}
        self._sizes = [self.network.rnn_state_size, *map(math.prod, algorithm.inputs.past.values())]
        if sum(self._sizes):
            self.example["memory"] = torch.zeros(*view.alive.shape, sum(self._sizes))

    def forward(self, inputs: Tensors) -> Tensors:
        algorithm = self._algorithm
        observation = {entry: inputs[name] for entry, name in self._entries.items()}
        shape = next(iter(observation.values())).shape[:2]
        alive = inputs.get("alive", torch.ones(shape, dtype=torch.bool))
        view = View(observation, alive, inputs.get("action_mask", alive.new_zeros(*shape, 0)), {})
        rnn_state, *parts = inputs.get("memory", torch.zeros(*shape, 0)).split(self._sizes, -1)
        past = {
            name: part.unflatten(-1, algorithm.inputs.past[name]).to(dtype)
            for (name, dtype), part in zip(self._past.items(), parts, strict=True)
        }
        view = algorithm.inputs.shown(view, past, self._agents)
        with block_by_block(self.network):  # or the batch size would choose the kernels
            outputs, rnn_state = self.network.advance(take(view, (slice(None), None)), rnn_state)

        # For one agent the network runs once, but an action comes for each, within its own bounds.
        action, _ = algorithm.choose(
            outputs[:, 0].expand(-1, len(algorithm.spec.agents), -1), view, self._acting
        )
        own = slice(None), self._agents
        past = algorithm.inputs.past_after(view, take(action, own))
        for head, box in algorithm.actions.boxes.items():  # as the env's adapter does in training
            action[head] = action[head].clamp(box.low, box.high)
        decided = {
            name: action[head][own]
            for head, name in _names("action", algorithm.spec.action).items()
        }
        if "memory" in inputs:
            decided["next_memory"] = torch.cat(
                [rnn_state, *(x.flatten(2).float() for x in past.values())], -1
            )
        return decided


class AgentActor(GroupActor):
    """Tensors are `[batch, ...]`. It holds no other agent's weights."""

    def __init__(
        self, algorithm: Algorithm, view: View, masked: bool, acting: Acting, agent: str
    ) -> None:
        super().__init__(algorithm, view, masked, acting)
        if "alive" in self.example:
            part = type(algorithm).__name__ if algorithm.acts_together else "model"
            raise UsageError(
                f"{agent}'s {part} needs its whole group. Use --group {algorithm.spec.name}."
            )
        place = algorithm.spec.agents.index(agent)
        self._agents, self.example = (
            slice(place, place + 1),
            take(self.example, (slice(None), place)),
        )
        for stacked in self.network.modules():
            if isinstance(stacked, Stacked):
                stacked.repartition((0,), (stacked.blocks[place],))

    def forward(self, inputs: Tensors) -> Tensors:
        return take(super().forward(take(inputs, (slice(None), None))), (slice(None), 0))


class Program(nn.Module):
    """Actors side by side, with their tensors in a row. Each one's names begin with its prefix."""

    def __init__(self, actors: Mapping[str, GroupActor]) -> None:
        super().__init__()
        self.actors = nn.ModuleList(actors.values())
        self._inputs = {prefix: list(actor.example) for prefix, actor in actors.items()}
        self.example = {
            prefix + name: tensor.clone(memory_format=torch.contiguous_format)
            for prefix, actor in actors.items()
            for name, tensor in actor.example.items()
        }
        self.eval().requires_grad_(False)

    def named_outputs(self, *tensors: Tensor) -> Tensors:
        remaining = iter(tensors)
        outputs: Tensors = {}
        for actor, (prefix, names) in zip(self.actors, self._inputs.items(), strict=True):
            decided = actor({name: next(remaining) for name in names})
            outputs |= {prefix + name: tensor for name, tensor in decided.items()}
        return outputs

    def forward(self, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = tuple(self.named_outputs(*tensors).values())
        return outputs[0] if len(outputs) == 1 else outputs


def _names(kind: str, entries: Mapping[str, object]) -> dict[str, str]:
    """From each entry to its name in the program."""
    return {entry: kind if len(entries) == 1 else f"{kind}.{entry}" for entry in entries}
