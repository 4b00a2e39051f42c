"""What has gone wrong within an iteration without ending it, as notices."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from marltui.learner.checkpoints.serialization import save_state
from marltui.learner.models.moments import Moments
from marltui.learner.optim.non_finite import as_state
from marltui.learner.trainer import Trainer


class TrainingErrors:
    def __init__(self, trainer: Trainer, run_folder: Path) -> None:
        self._trainer, self._folder = trainer, run_folder / "non-finite"
        self._pieces: dict[str, int] = {}

    def news(self) -> Iterator[str]:
        yield from self._incidents()
        yield from self._smaller_pieces()
        while self._trainer.notices:
            yield self._trainer.notices.pop(0)

    def _incidents(self) -> Iterator[str]:
        incidents = self._trainer.incidents.latest
        yield from (f"{error} {outcome}" for error, outcome in incidents)
        for error, _ in incidents[-1:]:
            with suppress(OSError):  # evidence isn't worth waiting on a full disk for
                self._folder.mkdir(exist_ok=True)
                save_state({"cause": str(error), "batch": as_state(error.batch)}, self._folder)

    def _smaller_pieces(self) -> Iterator[str]:
        for name, algorithm in self._trainer.algorithms.items():
            if (pieces := algorithm.updater.pieces) > self._pieces.get(name, 1):
                self._pieces[name] = pieces
                effect = "adds them up to the same gradients"
                parts = (x for each in algorithm.modules.values() for x in each.network.modules())
                if any([*x.buffers(recurse=False)] for x in parts if not isinstance(x, Moments)):
                    effect = "adds up their gradients. Its batch statistics are now a piece's"
                yield (
                    f"The GPU ran out of memory. Group {name} now takes each minibatch in {pieces} "
                    f"pieces, and {effect}."
                )
