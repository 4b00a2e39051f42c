"""A trainer's state into a checkpoint, and back."""

import time
from pathlib import Path
from typing import Any

from marltui.learner.checkpoints.archive import ReplayArchive
from marltui.learner.checkpoints.serialization import load_checkpoint, save_state
from marltui.learner.data.replay import Replay
from marltui.learner.trainer import Trainer
from marltui.runs.state.changes import Steering
from marltui.runs.state.checkpoints import STEERING, CheckpointStore, SavedCheckpoint
from marltui.runs.storage.files import write_record


class Checkpointer:
    def __init__(self, store: CheckpointStore, trainer: Trainer) -> None:
        self._store, self._trainer = store, trainer
        self._saved_at = time.monotonic()
        self.losses: list[str] = []
        """There is a sentence for each replay that the last `load` found damaged."""
        self._archives = {
            name: ReplayArchive(store.folder / ".replay" / str(position))
            for position, (name, algorithm) in enumerate(trainer.algorithms.items())
            if algorithm.replay is not None
        }

    @property
    def due(self) -> bool:
        experiment = self._trainer.experiment
        by_time = 0 < experiment.checkpoint_seconds <= time.monotonic() - self._saved_at
        return by_time or self._trainer.passed(experiment.checkpoint_interval)

    def keep_up(self) -> None:
        """After each iteration."""
        if not self._trainer.experiment.exclude_buffer_from_checkpoint:
            for name, archive in self._archives.items():
                archive.keep_up(self._replay_of(name))

    def save(self, steering: Steering, **about: Any) -> str:
        trainer, archived = self._trainer, []

        def write(folder: Path) -> dict[str, str]:
            state, linked = trainer.state_dict(), dict[str, str]()
            for name, archive in self._archives.items():
                if (replay := state["groups"][name]["replay"]) is not None:
                    linked |= archive.save(self._replay_of(name), replay, folder)
                    archived.append(archive)
            save_state(state, folder)
            write_record(folder / STEERING, steering)
            return linked

        saved = self._store.add(write, iteration=trainer.iteration, frames=trainer.frames, **about)
        for archive in archived:
            archive.saved_in(self._store.folder / saved)
        self._saved_at = time.monotonic()
        return saved

    def load(self, checkpoint: SavedCheckpoint, same_episodes: bool) -> str:
        """Returns words for what starts afresh."""
        state = load_checkpoint(checkpoint.path)
        afresh = "" if state["collector"] and same_episodes else "; episodes start afresh"
        self.losses = []
        for name, archive in self._archives.items():
            group = state["groups"][name]
            group["replay"], loss = archive.load(group["replay"], checkpoint)
            if loss is not None:
                self.losses.append(f"In checkpoint {checkpoint.id}, the replay of {name} {loss}.")
            if group["replay"] is None and checkpoint.iteration and "replay" not in afresh:
                afresh += "; replay starts afresh"
        if self.losses and "replay" not in afresh:
            afresh += "; part of the replay is lost"
        self._trainer.load_state_dict(state, same_episodes)
        return afresh

    def _replay_of(self, group: str) -> Replay:
        replay = self._trainer.algorithms[group].replay
        assert replay is not None, "only a group with replay has an archive"
        return replay
