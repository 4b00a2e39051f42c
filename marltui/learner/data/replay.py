"""A group's replay buffer: a ring of rows, sampled uniformly or by priority.

TorchRL's isn't used: it stores each observation twice, and its priorities need a C++ extension that
doesn't load on every torch.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marltui.config.sections.experiment import ExperimentConfig
from marltui.learner import noise
from marltui.learner.data.experience import Rows, windows
from marltui.learner.tensors import leaves, map_tensors, restructure, take

LEAST_PRIORITY = 1e-8

Storage = torch.device | Path
"""A device, or a folder on disk."""


class Sample(NamedTuple):
    rows: Rows
    """`[batch, length + 1, agents, ...]`: steps, and the view after the last."""
    importance: Tensor
    """`[batch]`: the weights that undo the bias of sampling by priority."""


class Replay:
    def __init__(self, experiment: ExperimentConfig, storage: Storage, run_frames: int = 0) -> None:
        """`run_frames` is how many frames the run is set to collect."""
        self._experiment, self.storage, self._run_frames = experiment, storage, run_frames
        self.rows: Rows | None = None
        self.capacity = self.added = 0
        self.place = object()
        """Another one whenever the rows are in other tensors."""
        self.edits = 0
        """Counts the times that rows were changed after they were added."""
        self._priority = torch.zeros(0)
        self._overwritten: list[tuple[Tensor, Rows]] | None = None

    @property
    def _device(self) -> torch.device:
        return self.storage if isinstance(self.storage, torch.device) else torch.device("cpu")

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, new: Rows) -> None:
        if self.rows is None:
            # The size is in frames, and the rows that close trajectories come on top.
            rows_a_frame = len(new.is_step) / int(new.is_step.sum())
            self.capacity = max(
                math.ceil(self._experiment.off_policy_memory_size * rows_a_frame), 2
            )
            self.rows = map_tensors(lambda x: self._allocate(x, 0), new)
        new = take(new, slice(-self.capacity, None))
        count = len(new.is_step)
        top_priority = self._priority.max() if len(self) else 1.0
        self._reserve(min(len(self) + count, self.capacity))
        places = (self.added + torch.arange(count, device=self._device)) % self.capacity
        if self._overwritten is not None:
            self._overwritten.append((places, take(self.rows, places)))
        self._put(places, new)
        self._priority.index_copy_(0, places, new.is_step.to(self._device) * top_priority)
        self.added += count
        self._length.fill_(len(self))
        self._totals = (self.priorities > 0).cumsum(0, dtype=torch.double)

    def mark(self) -> Callable[[], None]:
        """Returns a way to take back all that is added or prioritised from now on."""
        added, priority = self.added, self.priorities.clone()
        self._overwritten = overwritten = list[tuple[Tensor, Rows]]()

        def undo() -> None:
            for places, rows in reversed(overwritten):
                self._put(places, rows)
            self.added = added
            self._priority.zero_()[: len(priority)] = priority

        return undo

    @property
    def row_bytes(self) -> int:
        return sum(x.element_size() * math.prod(x.shape[1:]) for x in leaves(self.rows or []))

    @property
    def priorities(self) -> Tensor:
        """There is one for each row, which is 0 where it closes a trajectory."""
        return self._priority[: len(self)]

    @property
    def n_bytes(self) -> int:
        return len(self) * self.row_bytes

    def forget(self, agents: list[int]) -> None:
        if self.rows is not None and self.rows.decision.rnn_state[:1, agents].numel():
            self.rows.decision.rnn_state[: len(self), agents] = 0
            self.edits += 1

    def draw(self, n_samples: int) -> tuple[Tensor, Tensor]:
        """Where the samples start, and their importance."""
        if self._experiment.off_policy_use_prioritized_replay_buffer:
            starts = _drawn_from(self.priorities.cumsum(0, dtype=torch.double), n_samples)
            relative = self._priority[starts] / self._priority[starts].min()
            return starts, relative**-self._experiment.off_policy_prb_beta
        return _drawn_from(self._totals, n_samples), torch.ones(n_samples, device=self._device)

    def sample_at(self, starts: Tensor, importance: Tensor, length: int) -> Sample:
        assert self.rows is not None, "nothing has been added"
        rows = windows(self.rows, starts, length + 1, self._length)
        return Sample(rows, importance)

    def steps_before(self, starts: Tensor, most: int) -> Tensor:
        """How many of its trajectory lead up to each. The newest row always closes one."""
        assert self.rows is not None, "nothing has been added"
        places = starts[:, None] - torch.arange(1, most + 1, device=self._device)
        return self.rows.is_step[places % self._length].cumprod(1).sum(1)

    def prioritise(self, starts: Tensor, errors: Iterable[Tensor]) -> None:
        """By each sample's largest error. They come in pieces of `[batch, time, agents]`."""
        if self._experiment.off_policy_use_prioritized_replay_buffer:
            largest = torch.cat(list(errors)).amax((1, 2)).to(self._device)
            priority = (largest + LEAST_PRIORITY) ** self._experiment.off_policy_prb_alpha
            # The errors of an update that is skipped say nothing.
            self._priority[starts] = priority.where(priority.isfinite(), self._priority[starts])

    def pieces(self, since: int = 0) -> Iterator[tuple[int, list[Tensor]]]:
        """The rows after the first `since` that were ever added, oldest first and not copied.

        There are two pieces where the ring wraps. Each comes with the count at its end.
        """
        start = max(since, self.added - len(self))
        while start < self.added:
            place = start % self.capacity
            start += (count := min(self.added - start, self.capacity - place))
            yield start, leaves(take(self.rows, slice(place, place + count)))

    def state_dict(self) -> dict[str, Any] | None:
        if self.rows is None:
            return None
        return {
            "pieces": [columns for _, columns in self.pieces()],
            "priority": self.priorities,
            "capacity": self.capacity,
            "added": self.added,
        }

    def load_state_dict(self, state: dict[str, Any], like: Rows) -> None:
        """Without a `priority`, all steps are equally likely."""
        self.capacity, pieces = state["capacity"], state["pieces"]
        self.rows = restructure(like, [self._allocate(column, 0) for column in pieces[0]])
        self._reserve(n_rows := min(state["added"], self.capacity))
        self.added = state["added"] - sum(len(columns[0]) for columns in pieces)
        for columns in pieces:  # the oldest may begin with rows that the newest has overwritten
            place, count = self.added % self.capacity, len(columns[0])
            for column, stored in zip(leaves(self.rows), columns, strict=True):
                column[place : place + count] = stored
            self.added += count
        self._length.fill_(len(self))
        priority = state["priority"]
        self._priority[:n_rows] = self.rows.is_step[:n_rows] if priority is None else priority

    def _put(self, places: Tensor, rows: Rows) -> None:
        map_tensors(lambda old, x: old.index_copy_(0, places, x.to(self._device)), self.rows, rows)

    def _reserve(self, n_rows: int) -> None:
        """Capacity for the whole run at once if that can be had, since growing holds two copies."""
        if n_rows <= (present := len(self._priority)):
            return
        share = min(self._run_frames / self._experiment.off_policy_memory_size, 1)
        if (whole := math.ceil(share * self.capacity)) > n_rows and self.storage == self._device:
            with suppress(RuntimeError):
                self._grow(whole)
                return
        self._grow(min(max(n_rows, 2 * present), self.capacity))

    def _grow(self, n_rows: int) -> None:
        def grown(column: Tensor) -> Tensor:
            larger = self._allocate(column, n_rows)
            larger[: len(self)] = column[: len(self)]
            return larger

        self.rows, self.place = map_tensors(grown, self.rows), object()
        self._length = torch.full((), len(self), device=self._device)
        priority = self._priority.to(self._device)
        self._priority = torch.nn.functional.pad(priority, (0, n_rows - len(priority)))

    def _allocate(self, like: Tensor, n_rows: int) -> Tensor:
        shape = (n_rows, *like.shape[1:])
        if not isinstance(self.storage, Path) or not math.prod(shape):
            return torch.empty(shape, dtype=like.dtype, device=self._device)
        # The file has no name once it is mapped, so it goes with the process, however that ends.
        with tempfile.NamedTemporaryFile(dir=self.storage, prefix=".replay-") as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would show as a bus error
                os.posix_fallocate(file.fileno(), 0, math.prod(shape) * like.element_size())
            mapped = torch.from_file(
                file.name, shared=True, size=math.prod(shape), dtype=like.dtype
            )
        return mapped.view(shape)


def _drawn_from(totals: Tensor, n_samples: int) -> Tensor:
    """Rows, each as likely as its part of these running totals."""
    shares = 1 - noise.uniform(totals.new_empty(n_samples))  # never 0, which a closing row may have
    return torch.searchsorted(totals, shares * totals[-1])
