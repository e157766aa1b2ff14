"""Runs a model's step as one CUDA graph, including the copies from and to pinned host memory."""

import timeit
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .ops import GPU


def batch_sizes(largest: int, smallest: int = 1) -> list[int]:
    sizes = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)
    return [*(size for size in sizes if smallest <= size < largest), largest]


class GraphStep:
    """A function whose whole input is one table. The table is padded to the next size that has a graph."""

    def __init__(
        self,
        gpu: GPU,
        function: Callable[[Tensor], Tensor | None],
        sizes: Sequence[int],
        padding: Sequence[float],
        dtype: torch.dtype,
    ) -> None:
        self.sizes, self._gpu, self._function = sizes, gpu, function
        self._cuda = gpu.device.type == "cuda"  # else Triton's interpreter runs it, without graphs
        self._table = torch.tensor([padding] * sizes[-1], dtype=dtype, pin_memory=self._cuda)
        self._rows = self._table.numpy()
        self._padding = self._rows[0].copy()
        self._result: Tensor | None = None
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._done = torch.cuda.Event() if self._cuda else None

    def run(self, size: int) -> None:
        result = self._function(self._table[:size].to(self._gpu.device, non_blocking=True))
        if result is not None:
            if self._result is None:
                shape = self.sizes[-1], result.shape[1]
                self._result = torch.empty(shape, dtype=result.dtype, pin_memory=self._cuda)
            self._result[: len(result)].copy_(result, non_blocking=True)

    def capture(self, pool: Any) -> None:
        for size in reversed(self.sizes):  # the largest first, so that the others fit in its memory
            self.run(size)  # loads the kernels
            graph = self._graphs[size] = torch.cuda.CUDAGraph()
            graph.capture_begin(pool)
            try:
                self.run(size)
            finally:
                graph.capture_end()
            graph.replay()  # the first launch is slow, because it uploads the graph

    def seconds(self, size: int) -> float:
        """How long the graph of this size takes on padding rows: the best of three runs."""

        def run() -> None:
            self.start(self._padding[None].repeat(size, 0))
            self.wait()

        return min(timeit.repeat(run, number=1, repeat=3))

    def wait(self) -> None:
        if self._done:
            self._done.synchronize()

    def start(self, rows: NDArray[Any]) -> None:
        """Rows may be narrower than the table, whose other columns then keep their old values."""
        size = self.sizes[bisect_left(self.sizes, len(rows))]
        self.wait()  # the last launch may not have read its table yet
        self._rows[: len(rows), : rows.shape[1]], self._rows[len(rows) : size] = rows, self._padding
        if self._done:
            self._graphs[size].replay()
            self._done.record()
        else:
            self.run(size)

    def result(self, count: int) -> NDArray[Any]:
        self.wait()
        assert self._result is not None
        return self._result.numpy()[:count].copy()

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        self.start(rows)
        return self.result(len(rows))


def compile_steps(gpu: GPU, steps: Sequence[GraphStep]) -> None:
    with gpu.compile_only():
        for step in steps:
            for size in step.sizes:
                step.run(size)


def capture_steps(steps: Sequence[GraphStep]) -> None:
    """The graphs share one memory pool, so pass the step that needs the most memory first."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    pool = torch.cuda.graph_pool_handle()
    with torch.cuda.stream(torch.cuda.Stream()):
        for step in steps:
            step.capture(pool)
    torch.cuda.synchronize()
