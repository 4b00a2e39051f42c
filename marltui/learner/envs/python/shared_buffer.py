"""Memory that a worker shares with the learner, so that images don't go through a pipe."""

import pickle
from multiprocessing.heap import Arena
from typing import Any, NamedTuple

# Only what is written takes memory. Arrays that don't fit travel with the rest of their frame.
BYTES_AN_ENV = 4 * 2**20
LEAST_BYTES = 4096


class Message(NamedTuple):
    rest: bytes
    spans: list[slice]


class SharedBuffer:
    """The memory's file has no name, and so goes with the processes."""

    def __init__(self, n_envs: int) -> None:
        self._arena = Arena(n_envs * BYTES_AN_ENV)

    def put(self, frame: Any) -> Message:
        spans: list[slice] = []

        def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
            values, start = buffer.raw(), spans[-1].stop if spans else 0
            start += -start % 64
            if not LEAST_BYTES <= len(values) <= self._arena.size - start:
                return True
            spans.append(slice(start, start + len(values)))
            self._arena.buffer[spans[-1]] = values
            return False

        return Message(pickle.dumps(frame, protocol=5, buffer_callback=stays_in_message), spans)

    def get(self, message: Message) -> Any:
        """The frame's large arrays hold only until the next `put`."""
        memory = memoryview(self._arena.buffer)
        return pickle.loads(message.rest, buffers=[memory[span] for span in message.spans])
