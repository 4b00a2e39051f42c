"""A call captured as a CUDA graph, which the GPU then runs without the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch


class Graph:
    def __init__(self, call: Callable[[], Any]) -> None:
        """Nothing is computed yet."""
        self._graph = torch.cuda.CUDAGraph()
        try:
            with _capturing(self._graph):
                self.outputs = call()
        except Exception:
            # Until a capture has ended well, the random generator refuses to draw.
            with suppress(Exception), _capturing(torch.cuda.CUDAGraph()):
                torch.rand(1, device="cuda")
            raise

    def replay(self) -> None:
        self._graph.replay()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    """Torch's own context manager also empties the cache, which every later step would pay for."""
    stream = _stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            yield
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)


@cache
def _stream(device: int) -> torch.cuda.Stream:
    """One for all, with cuBLAS's scratch space made now, outside any graph's memory."""
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        weight = torch.ones(8, 8, device="cuda", requires_grad=True)
        torch.addmm(weight[0], weight, weight).sum().backward()
    return stream
