"""Seeds, and the process's random states as something that can be saved or set aside."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def derive_seed(seed: int, purpose: str, number: int = 0) -> int:
    """An independent stream for each purpose, so that no two parts of a run draw alike."""
    return int(np.random.SeedSequence([seed, number, *purpose.encode()]).generate_state(1)[0])


class Randomness:
    def __init__(self, gpus: Sequence[torch.device]) -> None:
        self._gpus = gpus

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every GPU
        for gpu in self._gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "torch": torch.get_rng_state(),
            "gpus": [torch.cuda.get_rng_state(gpu) for gpu in self._gpus],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        for gpu, gpu_state in zip(self._gpus, state["gpus"], strict=False):  # GPUs come and go
            torch.cuda.set_rng_state(gpu_state, gpu)

    @contextmanager
    def set_aside(self, seed: int) -> Iterator[None]:
        """Draw from another stream for a while, leaving no trace in this one."""
        state = self.state_dict()
        self.seed(seed)
        try:
            yield
        finally:
            self.load_state_dict(state)
