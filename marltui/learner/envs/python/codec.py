"""The codec of envs with Gymnasium's spaces. A batch has the form that its vector envs use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array
from torch import Tensor

from marltui.errors import UsageError
from marltui.learner.envs.codec import Codec, LeftOut, Seen
from marltui.learner.envs.python import spaces
from marltui.learner.envs.python.episodes import TURN, mask_in
from marltui.learner.tensors import Tensors, map_tensors, take


class SpacesCodec(Codec):
    turn_entry = TURN

    def __init__(
        self, sees: Mapping[Any, Any], does: Mapping[Any, Any], left_out: LeftOut = "gone"
    ) -> None:
        self._sees, self._does = ({str(k): x for k, x in each.items()} for each in (sees, does))
        self.left_out = left_out

    def read(self, agent: str, given: Any) -> Seen:
        space, rows = self._sees[agent], _rows(given)
        each = [spaces.read_observation(space, spaces.without_mask(space, x)) for x in rows]
        observation: Tensors = {
            name: torch.from_numpy(np.array([x[name] for x in each], blank.dtype)).reshape(
                len(rows), *blank.shape
            )
            for name, blank in spaces.blank_observation(space).items()
        }
        masks = [spaces.read_mask(self._does[agent], mask_in(row)) for row in rows]
        return Seen(observation, torch.from_numpy(np.stack(masks)))

    def write(self, agent: str, heads: Tensors) -> Any:
        space, size = self._does[agent], len(next(iter(heads.values())))
        arrays: Any = map_tensors(Tensor.numpy, heads)
        each = [spaces.write_action(space, take(arrays, row)) for row in range(size)]
        batch: Any = create_empty_array(space, size)
        return concatenate(space, each, batch)


def _rows(batch: Any) -> list[Any]:
    """Splits a batch by env. A dict or a tuple has a batch in each of its parts."""
    if isinstance(batch, Mapping | tuple):
        keys = list(batch.keys()) if isinstance(batch, Mapping) else range(len(batch))
        parts = {key: _rows(batch[key]) for key in keys}
        if len({len(part) for part in parts.values()}) != 1:
            raise UsageError("observation has parts of different lengths.")
        rows = list(zip(*parts.values(), strict=True))
        return rows if isinstance(batch, tuple) else [dict(zip(keys, x, strict=True)) for x in rows]
    values = batch.numpy(force=True) if isinstance(batch, Tensor) else batch
    values = np.asarray(values) if hasattr(values, "__array__") else values
    if not isinstance(values, list) and not np.ndim(values):
        raise UsageError(f"observation is just {values!r}.")
    if not len(values):
        raise UsageError("observation is empty.")
    return list(values)
