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
from numpy.typing import NDArray

from marltui.config.tasks import task_schema
from marltui.errors import MarltuiError, PassingError, one_line
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.episodes import Episodes, Frame, blank_frame
from marltui.learner.envs.python.shared_buffer import Message, SharedBuffer
from marltui.learner.envs.python.simulator import Identity
from marltui.learner.envs.python.spaces import Arrays
from marltui.learner.envs.spec import GroupSpec, Shapes
from marltui.processes import ENV_WORKER, close_in_forks, end_children, leave_deleted_directory


@dataclass(frozen=True)
class WorkerSettings:
    task: dict[str, Any]
    continuous: bool
    with_state: bool
    copies: Sequence[Identity]
    """One for each env."""


class LocalWorker:
    """`ask` names one of its other methods, and `answer` gives what that returned."""

    def __init__(self, settings: WorkerSettings) -> None:
        task = task_schema(settings.task["name"]).model_validate(settings.task)
        self._envs = [
            Episodes(task, settings.continuous, settings.with_state, x) for x in settings.copies
        ]
        self._answer: Any = self._envs[0].describe()

    def ask(self, method: str, *arguments: Any) -> None:
        self._answer = getattr(self, method)(*arguments)

    def answer(self) -> Any:
        """At first, its first env's description."""
        return self._answer

    def arrange(self, groups: dict[str, GroupSpec], state: Shapes) -> None:
        self._groups, self._last = groups, blank_frame(groups, len(self._envs))
        for env in self._envs:
            env.arrange(groups, state)

    def check_closely(self) -> None:
        for env in self._envs:
            env.check_closely()

    def follow(self, values: dict[str, Any]) -> None:
        for env in self._envs:
            env.next_task = task_schema(values["name"]).model_validate(values)

    def step(self, actions: dict[str, Arrays]) -> Frame:
        self._last = blank_frame(self._groups, len(self._envs))
        for place, env in enumerate(self._envs):
            env.step(actions, self._last, place)
        return self._last

    def reset(self, which: NDArray[np.bool_]) -> Frame:
        """The others show what they last did."""
        frame, others = blank_frame(self._groups, len(self._envs)), ~which
        frame.state.update({key: array.copy() for key, array in self._last.state.items()})
        for new, old in zip(frame.groups.values(), self._last.groups.values(), strict=True):
            new.alive[others], new.action_mask[others] = old.alive[others], old.action_mask[others]
            for key, array in old.observation.items():
                new.observation[key][others] = array[others]
        for place in which.nonzero()[0].tolist():
            self._envs[place].reset(frame, place)
        self._last = frame
        return frame

    def render(self) -> Picture | None:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()


class ProcessWorker:
    """The same, but `ask` returns at once, so that several workers step side by side."""

    def __init__(self, settings: WorkerSettings) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy CUDA and torch's threads
        self._pipe, far_end = context.Pipe()
        self._buffer = SharedBuffer(len(settings.copies))
        given = (settings, far_end, self._buffer)
        self._process = context.Process(target=_serve, args=given, name=ENV_WORKER, daemon=True)
        leave_deleted_directory()
        self._process.start()
        far_end.close()

    def ask(self, method: str, *arguments: Any) -> None:
        with suppress(OSError):  # `answer` says that the worker is dead
            self._pipe.send((method, *arguments))

    def answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(timeout=5)
            raise PassingError(
                f"An env worker died, with status {self._process.exitcode}."
            ) from None
        if isinstance(answer, str):
            raise MarltuiError(answer)
        return self._buffer.get(answer) if isinstance(answer, Message) else answer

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
                answer = worker.answer()
                pipe.send(buffer.put(answer) if isinstance(answer, Frame) else answer)
                call = pipe.recv()
            except (EOFError, OSError):  # the learner has closed its end, or died
                worker.close()
                return
            worker.ask(*call)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        pipe.send(one_line(error))
    finally:
        end_children()
