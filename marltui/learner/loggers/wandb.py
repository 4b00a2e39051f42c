"""`experiment.loggers=[wandb]`: a run in the W&B project `experiment.project_name`."""

from collections.abc import Iterable
from typing import Any

import wandb

from marltui.learner.loggers.stream import Stream, new_id
from marltui.vault import reveal


class WandbLogger(Stream):
    name = "wandb"

    def destination(self) -> str:
        options = self._options()
        return " ".join(str(options.get(key)) for key in ("entity", "project", "id"))

    def can_reopen(self) -> bool:
        """Offline, wandb ignores `resume`, and syncing two folders of one id loses rows."""
        options = self._options()
        mode = options.get("mode") or options["settings"].get("mode") or wandb.setup().settings.mode
        return mode not in ("offline", "dryrun")

    def begin(self, number: int, replaced: str | None) -> str:
        stream = str(self._options().get("id") or new_id()) + (f"-{number}" if number > 1 else "")
        self.reopen(stream, number)
        return stream

    def reopen(self, stream: str, number: int) -> None:
        options: dict[str, Any] = {"name": self.title(number), **self._options()}
        options |= {"id": stream, "resume": "allow", "reinit": "create_new"}
        self._run = wandb.init(**options)

    def send(self, step: int, values: Iterable[tuple[str, float]]) -> None:
        self._run.log(dict(values), step=step, commit=True)

    def finish(self) -> None:
        self._run.finish()

    def _options(self) -> dict[str, Any]:
        config = self.subject.config
        extra = reveal(config.experiment.wandb_extra_kwargs)
        # wandb would otherwise replace the learner's stdout and stderr, from this thread.
        settings = {"console": "off", **extra.pop("settings", {})}
        return {
            "project": config.experiment.project_name,
            "group": config.task.label or config.task.title.partition("/")[2],
            "dir": self.subject.folder,
            "config": config.plain() | config.experiment.wandb_extra_kwargs.get("config", {}),
            "settings": settings,
        } | {key: value for key, value in extra.items() if key != "config"}
