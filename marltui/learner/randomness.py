"""Seeds, and the process's random states as something that can be saved or set aside."""

import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from zlib import crc32

import numpy as np
import torch

from marltui.learner.noise import Stream, drawing_from


def derive_seed(seed: int, purpose: str, number: int = 0) -> int:
    """An independent stream for each purpose, so that no two parts of a run draw alike."""
    return int(np.random.SeedSequence([seed, number, *purpose.encode()]).generate_state(1)[0])


class Randomness:
    """The run's own generators, which its algorithms draw from, and the global ones."""

    def __init__(self, devices: Sequence[torch.device]) -> None:
        self._gpus = [device for device in devices if device.type == "cuda"]
        self._devices = list(dict.fromkeys([torch.device("cpu"), *devices]))
        self._own = self.stream(0).generators

    def seed(self, seed: int) -> None:
        self._seed_globals(seed)
        self._own.update(self.stream(seed).generators)

    def stream(self, seed: int) -> Stream:
        generators = {x: torch.Generator(x if x in self._gpus else "cpu") for x in self._devices}
        for number, generator in enumerate(generators.values()):
            generator.manual_seed(derive_seed(seed, "own", number))
        return Stream(generators)

    def in_use(self) -> AbstractContextManager[None]:
        return drawing_from(Stream(self._own))

    def state_dict(self) -> dict[str, Any]:
        own = [(device.type, generator.get_state()) for device, generator in self._own.items()]
        return self._global_states() | {"own": own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Devices come and go. One that the state lacks gets a stream that follows from it."""
        self._set_global_states(state)
        digest = crc32(torch.get_rng_state().numpy().tobytes())
        for number, (device, generator) in enumerate(self._own.items()):
            if number < len(state["own"]) and state["own"][number][0] == device.type:
                generator.set_state(state["own"][number][1].clone())
            else:
                generator.manual_seed(derive_seed(digest, "own", number))

    @contextmanager
    def set_aside(self, seed: int) -> Iterator[None]:
        """Draw from another stream for a while, leaving no trace in this one."""
        state = self._global_states()
        self._seed_globals(seed)
        try:
            with drawing_from(None):
                yield
        finally:
            self._set_global_states(state)

    def _seed_globals(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every GPU
        for gpu in self._gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)

    def _global_states(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "torch": torch.get_rng_state(),
            "gpus": [torch.cuda.get_rng_state(gpu) for gpu in self._gpus],
        }

    def _set_global_states(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        for gpu, gpu_state in zip(self._gpus, state["gpus"], strict=False):
            torch.cuda.set_rng_state(gpu_state, gpu)
