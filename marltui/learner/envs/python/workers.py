"""Some envs each, either in this process or in a worker process."""

import faulthandler
import multiprocessing
import random
import signal
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from marltui.config.tasks import task_schema
from marltui.errors import MarltuiError, PassingError, one_line
from marltui.learner.envs.python.episodes import Episodes, Frame
from marltui.learner.envs.python.shared_buffer import Message, SharedBuffer
from marltui.learner.envs.python.simulator import Identity
from marltui.processes import ENV_WORKER, close_in_forks, end_children, leave_deleted_directory


@dataclass(frozen=True)
class WorkerSettings:
    task: dict[str, Any]
    continuous: bool
    with_state: bool
    copies: Sequence[Identity]
    """One for each env."""


class LocalWorker:
    """`ask` takes a call for each env, or None to skip it; `answers` gives their results."""

    def __init__(self, settings: WorkerSettings) -> None:
        task = task_schema(settings.task["name"]).model_validate(settings.task)
        self.size = len(settings.copies)
        self._envs = [
            Episodes(task, settings.continuous, settings.with_state, x) for x in settings.copies
        ]
        self._answers: list[Any] = [self._envs[0].describe()]

    def ask(self, calls: Sequence[tuple[Any, ...] | None]) -> None:
        pairs = zip(self._envs, calls, strict=True)
        self._answers = [call and getattr(env, call[0])(*call[1:]) for env, call in pairs]

    def answers(self) -> list[Any]:
        """At first, its first env's description."""
        return self._answers

    def close(self) -> None:
        for env in self._envs:
            env.close()


class ProcessWorker:
    """The same, but `ask` returns at once, so that several workers step side by side."""

    def __init__(self, settings: WorkerSettings) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy CUDA and torch's threads
        self.size = len(settings.copies)
        self._pipe, far_end = context.Pipe()
        self._buffer = SharedBuffer(self.size)
        given = (settings, far_end, self._buffer)
        self._process = context.Process(target=_serve, args=given, name=ENV_WORKER, daemon=True)
        leave_deleted_directory()
        self._process.start()
        far_end.close()

    def ask(self, calls: Sequence[tuple[Any, ...] | None]) -> None:
        with suppress(OSError):  # `answers` says that the worker is dead
            self._pipe.send(calls)

    def answers(self) -> list[Any]:
        try:
            answers: list[Any] | str = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(timeout=5)
            raise PassingError(
                f"An env worker died, with status {self._process.exitcode}."
            ) from None
        if isinstance(answers, str):
            raise MarltuiError(answers)
        return [self._buffer.get(each) if isinstance(each, Message) else each for each in answers]

    def close(self) -> None:
        self._pipe.close()
        self._process.join(timeout=5)
        self._process.kill()


def _serve(settings: WorkerSettings, pipe: Connection, buffer: SharedBuffer) -> None:
    faulthandler.register(signal.SIGUSR1)
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)  # the learner still needs it, to finish its iteration
    # The learner still ends it as a daemon. But a daemon's env couldn't start processes.
    multiprocessing.current_process().daemon = False
    close_in_forks(pipe.fileno())
    random.seed(settings.copies[0].seed)  # for envs that draw from the global generators
    np.random.seed(settings.copies[0].seed)
    try:
        worker = LocalWorker(settings)
        while True:
            try:
                answers = enumerate(worker.answers())
                pipe.send([buffer.put(n, x) if isinstance(x, Frame) else x for n, x in answers])
                calls = pipe.recv()
            except (EOFError, OSError):  # the learner has closed its end, or died
                worker.close()
                return
            worker.ask(calls)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        pipe.send(one_line(error))
    finally:
        end_children()
