"""Workers, each of which steps some of a batch's envs, in this process or in another."""

import faulthandler
import multiprocessing
import random
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marltui.errors import MarltuiError, PassingError, one_line
from marltui.learner.envs.picture import Picture
from marltui.learner.envs.python.episodes import Episodes, Frame, blank_frame
from marltui.learner.envs.python.shared_buffer import Message, SharedBuffer
from marltui.learner.envs.python.simulator import Setup
from marltui.learner.envs.python.spaces import Arrays
from marltui.learner.envs.spec import GroupSpec, Shapes
from marltui.learner.log_stream import LogStream
from marltui.processes import ENV_WORKER, close_in_forks, end_children, leave_deleted_directory
from marltui.vault import masked


class LocalWorker:
    """`ask` names one of the worker's other methods, and `answer` gives what that returned."""

    def __init__(self, task: dict[str, Any], setups: Sequence[Setup]) -> None:
        self.envs: list[Episodes] = []
        with ExitStack() as on_failure:  # a simulator that stays open may refuse any other
            on_failure.callback(self.close)
            self.envs.extend(Episodes(task, setup) for setup in setups)
            self._answer: Any = self.envs[0].describe()
            on_failure.pop_all()

    def ask(self, method: str, *arguments: Any) -> None:
        self._answer = getattr(self, method)(*arguments)

    def answer(self) -> Any:
        """Before any `ask`, the answer is the first env's description."""
        return self._answer

    def arrange(self, groups: dict[str, GroupSpec], state: Shapes) -> None:
        self._groups, self._last = groups, blank_frame(groups, len(self.envs))
        for env in self.envs:
            env.arrange(groups, state)

    def check_closely(self) -> None:
        for env in self.envs:
            env.checks_closely = True

    def follow(self, task: dict[str, Any]) -> None:
        for env in self.envs:
            env.next_task = task

    def step(self, actions: dict[str, Arrays]) -> Frame:
        self._last = blank_frame(self._groups, len(self.envs))
        for place, env in enumerate(self.envs):
            env.step(actions, self._last, place)
        return self._last

    def reset(self, which: NDArray[np.bool_]) -> Frame:
        """The envs that aren't reset keep their last view."""
        frame, others = blank_frame(self._groups, len(self.envs)), ~which
        frame.state.update({key: array.copy() for key, array in self._last.state.items()})
        for new, old in zip(frame.groups.values(), self._last.groups.values(), strict=True):
            new.alive[others], new.action_mask[others] = old.alive[others], old.action_mask[others]
            for key, array in old.observation.items():
                new.observation[key][others] = array[others]
        for place in which.nonzero()[0].tolist():
            self.envs[place].reset(frame, place)
        self._last = frame
        return frame

    def render(self) -> Picture | None:
        return self.envs[0].simulator.render()

    def close(self) -> None:
        for env in self.envs:
            env.simulator.close()


class ProcessWorker:
    """A `LocalWorker` in another process. `ask` returns at once, so several step side by side."""

    def __init__(self, task: dict[str, Any], setups: Sequence[Setup]) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy CUDA and torch's threads
        self._pipe, far_end = context.Pipe()
        self._buffer = SharedBuffer(len(setups))
        given = (task, setups, far_end, self._buffer)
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


def _serve(
    task: dict[str, Any], setups: Sequence[Setup], pipe: Connection, buffer: SharedBuffer
) -> None:
    faulthandler.register(signal.SIGUSR1)
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)  # the learner still needs it, to finish its iteration
    # The learner still ends a worker as a daemon. But a daemon's env couldn't start processes.
    multiprocessing.current_process().daemon = False
    close_in_forks(pipe.fileno())
    sys.stdout, sys.stderr = LogStream(1), LogStream(2)
    random.seed(setups[0].seed)  # for envs that draw from the global generators
    np.random.seed(setups[0].seed)
    try:
        worker = LocalWorker(task, setups)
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
        pipe.send(masked(one_line(error)))
    finally:
        end_children()
