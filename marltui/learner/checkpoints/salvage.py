"""A replay buffer's state, made from the pieces of it that are sound."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Piece(NamedTuple):
    end: int
    """How many rows had ever been added, with its last."""
    columns: list[Tensor] | None
    """The leaves of `Rows`, which end with `is_step`. A piece that is lost has none."""


def salvage(
    pieces: Sequence[Piece], priority: Tensor | None, capacity: int
) -> tuple[dict[str, Any] | None, int]:
    """Returns the state, which is None if no step is left, and how many frames it has.

    The rows close ranks, oldest first, so new ones fill the room before they overwrite any.
    """
    start = max(pieces[-1].end - capacity, 0)
    kept: list[list[Tensor]] = []
    priorities: list[Tensor] = []
    for (end, columns), following in zip(pieces, [*pieces[1:], None], strict=True):
        if columns is not None and end > start:
            # The oldest may begin with rows that the ring has overwritten.
            *others, is_step = (column[start - end :] for column in columns)
            if following is not None and following.columns is None:
                # The view after this row is lost, so it has to close its trajectory.
                is_step = torch.cat([is_step[:-1], is_step.new_zeros(1)])
            kept.append([*others, is_step])
            places = torch.arange(start, end) % capacity
            priorities.append(is_step * (1.0 if priority is None else priority[places]))
        start = max(start, end)
    if not (frames := sum(int(columns[-1].sum()) for columns in kept)):
        return None, 0
    joined = torch.cat(priorities)
    return {"pieces": kept, "priority": joined, "capacity": capacity, "added": len(joined)}, frames
