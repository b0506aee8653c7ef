"""Recording a step as a CUDA graph."""

import gc
from contextlib import ExitStack

import torch
from torch import Tensor

from mpengine.kernels.interface import Forward


class Graphs:
    """They share their memory, since only one runs at a time."""

    def __init__(self) -> None:
        self._first: torch.cuda.CUDAGraph | None = None  # keeps the pool alive

    def record(self, forward: Forward) -> Forward:
        forward()  # compiles, and opens NCCL's connections; a step can safely run twice
        graph, pool = torch.cuda.CUDAGraph(), self._first.pool() if self._first else None
        with ExitStack() as stack:
            if gc.isenabled():  # to collect an old graph now would spoil the recording
                gc.disable()
                stack.callback(gc.enable)
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                results = forward()
        self._first = self._first or graph

        def replay() -> tuple[Tensor, ...]:
            graph.replay()
            return results

        return replay
