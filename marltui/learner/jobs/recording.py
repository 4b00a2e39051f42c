"""An evaluation's steps as a Parquet table, with a row for each step of each live agent."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import feather, parquet
from torch import Tensor

from marltui.learner.algorithms.base import Algorithm
from marltui.learner.data.evaluation import EvaluationStep, Watched
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.envs.grouped import GroupedEnv
from marltui.learner.envs.info import dotted_leaves
from marltui.learner.models.network import Network
from marltui.learner.tensors import only_where, take

PIECE_BYTES = 8 * 2**20
# What a small array takes beside its numbers, which for short rows is the most.
ARRAY_BYTES = 120
Columns = dict[str, NDArray[Any]]


class Values:
    """The critics' values, step by step. A recurrent critic keeps its memory over an episode."""

    def __init__(self, algorithms: Mapping[str, Algorithm], valued: Collection[str]) -> None:
        self._algorithms, self._valued = algorithms, valued
        self._memories: dict[Network, Tensor] = {}
        for algorithm in (algorithms[name] for name in valued):
            for network in algorithm.networks:
                if network.rnn_state_size and network is not algorithm.policy.network:
                    vars(network)["forward"] = partial(self._remembering, network)

    def of(self, rows: Mapping[str, Rows], over: Tensor) -> dict[str, Tensor | None]:
        batch = {name: Experience(each, over) for name, each in rows.items()}
        values = {}
        for name in self._valued:
            own = self._algorithms[name].peers.added_to(batch[name], batch).rows
            value = self._algorithms[name].recorded_value(take(own, (slice(None), None)))
            values[name] = None if value is None else value[:, 0]
        self._memories = {key: only_where(~over, x) for key, x in self._memories.items()}
        return values

    def _remembering(self, network: Network, view: Any, _: Any = None, **given: Tensor) -> Tensor:
        outputs, self._memories[network] = network.advance(
            view, self._memories.get(network), **given
        )
        return outputs


class Recorder:
    """Pieces wait on disk until the end, since `info` may gain a key at any step."""

    def __init__(self, values: Values, folder: Path) -> None:
        self._values, self._scratch = values, tempfile.TemporaryDirectory(dir=folder)
        self._waiting = defaultdict[tuple[str, str], list[Columns]](list)
        self._n_bytes, self._schemas = 0, list[pa.Schema]()
        self._kinds: dict[str, tuple[int, Any]] = {}
        """By column, the dimensions and the type that all agents' values are given."""

    def __call__(self, env: GroupedEnv, watched: Watched) -> None:
        if not self._kinds:
            self._env, self._codec = env, env.codec()
        values = self._values.of(watched.rows, watched.over)
        by_agent = {
            (name, agent): self._columns(name, place, step, values.get(name))
            for name, step in watched.steps.items()
            for place, agent in enumerate(env.groups[name].agents)
        }
        self._kinds = self._kinds or _kinds_of(by_agent.values())
        for at, columns in by_agent.items():
            # An agent that is paid while absent gets a row too, or the rewards wouldn't add up.
            if (kept := columns["_live"] | (columns["reward"] != 0) & columns.pop("_counts")).any():
                self._waiting[at].append(own := {key: x[kept] for key, x in columns.items()})
                self._n_bytes += sum(x.nbytes + ARRAY_BYTES for x in own.values())
        if self._n_bytes >= PIECE_BYTES:
            self._put_aside()

    def write(self, out: Path) -> None:
        self._put_aside()
        schema = pa.unify_schemas(self._schemas)
        with self._scratch, parquet.ParquetWriter(out, schema) as writer:
            for number in range(len(self._schemas)):
                piece = feather.read_table(Path(self._scratch.name, str(number)))
                tables = [schema.empty_table(), piece]
                writer.write_table(pa.concat_tables(tables, promote_options="default"))

    def _columns(self, name: str, place: int, step: EvaluationStep, value: Any) -> Columns:
        spec = self._env.groups[name]
        agent, own = spec.agents[place], (slice(None), place)
        shapes = spec.own[agent].observation
        columns: dict[str, Any] = {"episode": step.episode, "step": step.step}
        for key, shape in shapes.items():  # without their padding
            is_named = key.partition(".")[0] in ("observation", "my_turn")
            column = key if is_named else f"observation.{key}" if len(shapes) > 1 else "observation"
            columns[column] = np.asarray(step.observation[key][own])[:, *map(slice, shape)]
        action = self._codec.write(agent, take(step.action, own))
        columns |= dotted_leaves(_without_tuples(action), "action")
        if name in self._env.masking and (choices := spec.own_choices(agent)):
            columns["action_mask"] = step.action_mask[own][:, choices]
        ends = {"reward": step.reward, "terminated": step.terminated, "truncated": step.truncated}
        more: dict[str, Any] = {f"info.{key}": x for key, x in step.info.items()}
        more |= {"position": step.position, "velocity": step.velocity, "_live": step.live}
        columns |= {k: x[own] for k, x in (ends | {"value": value} | more).items() if x is not None}
        return {key: np.asarray(x) for key, x in (columns | {"_counts": step.episode >= 0}).items()}

    def _put_aside(self) -> None:
        if not self._waiting:
            return
        tables = [self._table(*at, steps) for at, steps in self._waiting.items()]
        piece = pa.concat_tables(tables, promote_options="default")
        piece = piece.sort_by([("episode", "ascending"), ("step", "ascending")])
        feather.write_feather(piece, Path(self._scratch.name, str(len(self._schemas))))
        self._schemas.append(piece.schema)
        self._waiting.clear()
        self._n_bytes = 0

    def _table(self, group: str, agent: str, steps: list[Columns]) -> pa.Table:
        columns = {
            key: np.concatenate(
                [x[key] if key in x else np.full_like(x["reward"], np.nan) for x in steps]
            )
            for key in {key: None for x in steps for key in x}
        }
        absent = ~columns.pop("_live")
        where_live = pa.array(np.arange(len(absent)), mask=absent)
        arrays = {key: pa.array(columns.pop(key)) for key in ("episode", "step")}
        arrays |= {"group": pa.repeat(group, len(absent)), "agent": pa.repeat(agent, len(absent))}
        for key, values in columns.items():
            array = _as_lists(
                values, *self._kinds.get(key, (1, np.float32)), key.startswith("info.")
            )
            arrays[key] = array if key == "reward" or not absent.any() else array.take(where_live)
        return pa.table(arrays)


def _without_tuples(action: Any) -> Any:
    parts = dict(enumerate(action)) if isinstance(action, tuple) else action
    is_nested = isinstance(parts, Mapping)
    return {key: _without_tuples(x) for key, x in parts.items()} if is_nested else action


def _kinds_of(each: Collection[Columns]) -> dict[str, tuple[int, Any]]:
    """Where agents differ in a column's dimensions, all of them get flat lists."""

    def given(key: str) -> Iterator[NDArray[Any]]:
        return (own[key] for own in each if key in own)

    ranks = {key: {x.ndim for x in given(key)} for own in each for key in own}
    return {k: (max(x) if len(x) == 1 else 2, np.result_type(*given(k))) for k, x in ranks.items()}


def _as_lists(values: NDArray[Any], ndim: int, dtype: Any, may_be_missing: bool) -> pa.Array:
    values = values if values.ndim == ndim else values.reshape(len(values), -1)
    array = pa.array(values.astype(dtype).ravel(), from_pandas=may_be_missing)  # NaN is then null
    for size in values.shape[:0:-1]:
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array
