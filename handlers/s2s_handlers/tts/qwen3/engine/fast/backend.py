"""Each step is one graph: a table goes up from pinned memory, and the result comes down to it."""

import timeit
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ...model.config import FRAME_SECONDS
from ...model.prompt import Codes
from ..messages import Samples
from ..scheduler import Limits, Row, Shares
from .codec import FastCodec
from .ops import Card
from .talker import FastTalker


def batch_sizes(most: int, least: int = 1) -> list[int]:
    sizes = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)
    return [*(size for size in sizes if least <= size < most), most]


class Step:
    """A function of a table, which is padded to the next size that has a graph."""

    def __init__(
        self,
        card: Card,
        function: Callable[[Tensor], Tensor | None],
        sizes: Sequence[int],
        padding: Sequence[float],
        dtype: torch.dtype,
    ) -> None:
        self.sizes, self._card, self._function = sizes, card, function
        self._cuda = card.device.type == "cuda"  # else Triton's interpreter runs it, without graphs
        self._table = torch.tensor([padding] * sizes[-1], dtype=dtype, pin_memory=self._cuda)
        self._rows = self._table.numpy()
        self._padding = self._rows[0].copy()
        self._result: Tensor | None = None
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._done = torch.cuda.Event() if self._cuda else None

    def run(self, size: int) -> None:
        result = self._function(self._table[:size].to(self._card.device, non_blocking=True))
        if result is not None:
            if self._result is None:
                shape = self.sizes[-1], result.shape[1]
                self._result = torch.empty(shape, dtype=result.dtype, pin_memory=self._cuda)
            self._result[:size].copy_(result, non_blocking=True)

    def capture(self, pool: Any) -> None:
        for size in reversed(self.sizes):  # the largest first, so that the others fit in its memory
            self.run(size)  # loads the kernels
            graph = self._graphs[size] = torch.cuda.CUDAGraph()
            graph.capture_begin(pool)
            try:
                self.run(size)
            finally:
                graph.capture_end()
            graph.replay()  # the first launch uploads it

    def seconds(self, size: int) -> float:
        """How long a graph takes on padding alone: the best of three."""

        def run() -> None:
            self.start(self._padding[None].repeat(size, 0))
            self.wait()

        return min(timeit.repeat(run, number=1, repeat=3))

    def wait(self) -> None:
        if self._done:
            self._done.synchronize()

    def start(self, rows: NDArray[Any]) -> None:
        size = self.sizes[bisect_left(self.sizes, len(rows))]
        self.wait()  # the last launch may not have read its table yet
        self._rows[: len(rows)], self._rows[len(rows) : size] = rows, self._padding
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


class FastBackend:
    def __init__(self, card: Card, talker: FastTalker, codec: FastCodec, limits: Limits) -> None:
        self.config, self.limits = talker.config, limits
        self.card, self.talker, self.codec = card, talker, codec
        talker.allocate(limits)
        codec.allocate(limits)
        rows = batch_sizes(min(limits.batch_rows, limits.streams))
        prompts, frames = batch_sizes(limits.batch_rows, least=16), batch_sizes(limits.batch_frames)
        self.prefill = Step(card, partial(talker.talk, runs=True), prompts, talker.no_input, torch.int64)
        self.decode = Step(card, partial(talker.talk, runs=False), rows, talker.no_input, torch.int64)
        self.predictor = Step(card, talker.predict, rows, talker.no_settings, torch.float32)
        render = partial(codec.render, drawn=talker.codes)
        self.renderer = Step(card, render, frames, codec.no_frame, torch.int64)
        self._steps = self.renderer, self.prefill, self.decode, self.predictor

    def compile(self) -> None:
        with self.card.compile_only():
            for step in self._steps:
                for size in step.sizes:
                    step.run(size)

    def capture(self) -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        pool = torch.cuda.graph_pool_handle()
        with torch.cuda.stream(torch.cuda.Stream()):
            for step in self._steps:
                step.capture(pool)
        torch.cuda.synchronize()

    def streams_in_time(self) -> int:
        """How many streams fill half of the card's time; the rest is for attention, prompts and the host."""
        steps = self.decode, self.predictor, self.renderer
        return max(1, int(FRAME_SECONDS / 2 / sum(it.seconds(it.sizes[-1]) / it.sizes[-1] for it in steps)))

    def open(self, row: Row) -> int:
        self.talker.open(row)  # nothing needs clearing: no kernel looks back past position 0
        return 0

    def talk(self, shares: Shares) -> None:
        inputs = self.talker.inputs(shares)
        step = self.prefill if len(inputs) > len(shares) else self.decode
        step.start(inputs)
        if all(row.delivered for row, _ in shares):
            step.wait()  # the device then idles briefly, but a new stream can get in before the predictor

    def predict(self, rows: list[Row]) -> Codes:
        return self.predictor(self.talker.settings(rows))

    def predict_ahead(self, row: Row) -> Callable[[], Codes]:
        self.predictor.start(self.talker.settings([row]))
        return partial(self.predictor.result, 1)

    def render(self, shares: Shares) -> Samples:
        return self.renderer(self.codec.frames(shares))
