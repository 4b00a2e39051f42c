"""A call captured as a CUDA graph, which the GPU then runs without the host."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from marltui.learner.torch_private import free_cublas_workspaces, stop_allocating_from


class Graph:
    def __init__(self, call: Callable[[], Any], device: torch.device) -> None:
        """Nothing is computed yet."""
        self._graph = torch.cuda.CUDAGraph()
        torch.cuda.empty_cache()  # its pool is a new one, and can't take over cached blocks
        try:
            with torch.cuda.device(device), _undisturbed(), _capturing(self._graph):
                self.outputs = call()
        except Exception:
            # Until a capture has ended well, the random generator refuses to draw.
            with (
                suppress(Exception),
                torch.cuda.device(device),
                _undisturbed(),
                _capturing(torch.cuda.CUDAGraph()),
            ):
                torch.rand(1, device="cuda")
            raise

    def replay(self) -> None:
        self._graph.replay()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    """Torch's own context manager can't clean up after a failure."""
    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            yield
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                with suppress(RuntimeError):  # torch 2.11 would go on allocating from the pool
                    stop_allocating_from(pool, stream)
                raise


@contextmanager
def _undisturbed() -> Iterator[None]:
    """By other graphs. One that is collected ends any capture, and frees cuBLAS's scratch space."""
    was_collecting = gc.isenabled()
    gc.disable()
    free_cublas_workspaces()  # so this graph makes its own, in its own pool
    try:
        yield
    finally:
        free_cublas_workspaces()
        if was_collecting:
            gc.enable()
