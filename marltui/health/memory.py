"""The rule about the learner's memory."""

from collections.abc import Iterator
from itertools import pairwise

from marltui import formatting
from marltui.health.case import Case, Symptom
from marltui.health.history import POINTS_KEPT

# Eight rises in a row. An allocator that is settling rises in fits, with level stretches between.
STRETCHES = 8
# A rise is this share of the whole. Less is within the allocator's own drift.
LEAST_RISE = 0.004
# The first iteration makes the optimizer's state and loads kernels.
WARM_UP = 1

_DEVICES = {
    "host": ("memory/rss", "memory/replay"),
    "GPU": ("memory/gpu_allocated", "memory/gpu_replay"),
}


def memory_growth(case: Case) -> Iterator[Symptom]:
    """Replay is left out, since it is meant to fill. A slow leak shows over the longer span."""
    for device, (total, replay) in _DEVICES.items():
        for span in (STRETCHES, POINTS_KEPT):
            used = case.history.throughout(total, span)
            if not used or case.history.iteration < span + WARM_UP:
                continue
            stored = case.history.throughout(replay, span) or [0.0] * span
            rest, width = [a - b for a, b in zip(used, stored, strict=True)], span // STRETCHES
            floors = [min(rest[at : at + width]) for at in range(0, span, width)]
            # Replay on disk may be larger than all that is resident, and then says nothing.
            if floors[0] > 0 and all(
                later - earlier > LEAST_RISE * earlier for earlier, later in pairwise(floors)
            ):
                rate = formatting.memory((floors[-1] - floors[0]) / (span - width))
                message = (
                    f"It has grown by {rate} an iteration for {span} iterations, apart from "
                    f"replay, and is now {formatting.memory(used[-1])}."
                )
                fix = "Look for a list or a cache in your env or model that is never emptied."
                yield Symptom(message, fix, [total], f"{device} memory")
                break
