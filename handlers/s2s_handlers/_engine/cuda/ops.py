"""Launches the kernels, with tiles that suit the card and the batch."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import triton
from torch import Tensor

from s2s_handlers._engine.common.config import PAGE_ROWS, StackConfig

from . import kernels


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    split: int = 1  # among how many warps the depth is shared
    stages: int = 3


@dataclass(frozen=True)
class Dense:
    """A linear layer, or a causal convolution whose taps lie side by side, the oldest first."""

    weight: Tensor  # [outputs, taps x channels]
    bias: Tensor | None = None  # float32
    epsilon: float | None = None  # of an RMSNorm on the input, whose weights are folded into `weight`
    activation: Literal["gelu", "swiglu"] | None = None  # for SwiGLU, gate and up rows alternate
    taps: int = 1
    dilation: int = 1


@dataclass(frozen=True)
class Memory:
    """Where a transformer keeps keys and values: in a ring of `span` rows for each slot, or in pages."""

    cache: Tensor  # [layers, rows, kv heads, 2, head size]
    span: int
    pages: Tensor | None = None  # [slots, span / PAGE_ROWS]


@dataclass
class Card:
    device: torch.device
    processors: int
    shared_memory: int
    overlap: bool  # programmatic dependent launch
    compiling: bool = False

    @classmethod
    def of(cls, device: torch.device) -> "Card":
        if device.type == "cpu":  # Triton's interpreter
            return cls(device, 1, 1 << 30, overlap=False)
        it = torch.cuda.get_device_properties(device)
        return cls(device, it.multi_processor_count, it.shared_memory_per_block_optin, overlap=it.major >= 9)

    @contextmanager
    def compile_only(self) -> Iterator[None]:
        """Kernels that are called meanwhile do not run, but are compiled on all cores."""
        self.compiling = True
        try:
            with (
                ThreadPoolExecutor(os.cpu_count()) as pool,
                triton.AsyncCompileMode(pool, ignore_errors=True),
            ):
                yield
        finally:
            self.compiling = False

    def launch(
        self, kernel: Any, grid: tuple[int, ...], *args: Any, overlap: bool = True, **kwargs: Any
    ) -> None:
        overlap = overlap and self.overlap
        options = {"launch_pdl": True} if overlap else {}
        kernel.run(*args, grid=grid, warmup=self.compiling, OVERLAP=overlap, **options, **kwargs)

    def tile(self, frames: int, steps: int, layer: Dense) -> Tile:
        """These rules come from timing each layer's candidates inside whole graphs on an H100."""
        rows, outputs = frames * steps, len(layer.weight)
        if self.device.type == "cpu":  # the interpreter's time goes by the tile
            m, n = (min(1024, triton.next_power_of_2(it)) for it in (rows, outputs))
            return Tile(m, n, 256 if m == 1 else 128, 1 + (rows < 16))
        if layer.weight.dtype == torch.float32:  # one order of summing, so that a row ignores its batch
            return Tile(16, 16, 128, 4) if steps < 32 else Tile(32, 32, 32)
        if rows == 1:
            return (
                Tile(1, 8, 1024)
                if outputs > 2048
                else Tile(1, 4, 2048)
                if outputs > 1024
                else Tile(1, 2, 4096)
            )
        if rows <= 16 and outputs > 4096:
            return Tile(16, 32, 256, 4)
        # The largest tile that still gives this many blocks to each processor.
        choices = [(Tile(128, 64, 64, stages=4), 1.4)] if rows > 128 and layer.epsilon is None else []
        choices += [(Tile(64, 64, 128), 0.7), (Tile(64, 32, 128, stages=4), 0.7)] if rows > 16 else []
        choices += [(Tile(64, 16, 128, stages=5), 0.7)] if rows > 32 else []
        for tile, blocks in choices:
            if triton.cdiv(rows, tile.m) * triton.cdiv(outputs, tile.n) >= blocks * self.processors:
                return tile._replace(n=16) if outputs <= 16 else tile
        return Tile(16, 16, 256, 4, stages=5)

    def matmul(
        self,
        x: Tensor,
        layer: Dense,
        out: Tensor | None,
        residual: Tensor | None = None,
        snake: Tensor | None = None,
        snaked: Tensor | None = None,
    ) -> None:
        """`out` = layer(x) + residual, and `snaked` = Snake of that, given its rates and gains [2, outputs].

        Tensors are [rows, width] or [frames, steps, width], and contiguous but for their first stride.
        For a convolution, each frame of `x` begins with the earlier steps that its taps reach.
        """
        (outputs, depth), width = layer.weight.shape, x.shape[-1]
        steps = x.shape[1] - (layer.taps - 1) * layer.dilation if x.dim() == 3 else 1
        rows, taps = len(x) * steps, layer.taps if layer.dilation > 1 else 1  # adjacent taps are one long row
        channels = depth // taps
        m, n, k, split, stages = self.tile(len(x), steps, layer)
        whole = m == 1 and channels <= k
        k = max(16, triton.next_power_of_2(channels) if whole else min(k, channels & -channels))
        while (m + n) * k * x.element_size() * stages > self.shared_memory and m > 1:
            k //= 2
        self.launch(
            kernels.matmul, (triton.cdiv(outputs, n), triton.cdiv(rows, m)),
            x, layer.weight, layer.bias, residual, snake, out, snaked,
            rows, steps, outputs, channels, layer.dilation * width,
            *(0 if tensor is None else tensor.stride(0) for tensor in (x, residual, out, snaked)),
            width, layer.epsilon or 0.0,
            TAPS=taps, NORM=layer.epsilon is not None, ACTIVATION=layer.activation, RAGGED=channels % k > 0,
            M=m, N=n, K=k, SPLIT=min(split, k // 16), num_stages=stages,
        )  # fmt: skip

    def linear(self, x: Tensor, layer: Dense) -> Tensor:
        out = x.new_empty(*x.shape[:-1], len(layer.weight) // (2 if layer.activation == "swiglu" else 1))
        self.matmul(x, layer, out)
        return out

    def attention(
        self,
        qkv: Tensor,
        gains: tuple[Tensor | None, Tensor | None],
        rope: Tensor,
        places: Tensor,
        memory: Memory,
        layer: int,
        config: StackConfig,
        runs: bool,
    ) -> Tensor:
        """Head norms, RoPE, the cache and attention, for rows whose `places` begin with slot and position.

        With `runs`, a slot may have several rows, so all keys must be stored before any is read.
        """
        out = qkv.new_empty(len(qkv), config.heads * config.head_size)
        block, warps = (16, 2) if memory.span <= 16 else (32, 4)
        for target in (None, out) if runs else (out,):
            self.launch(
                kernels.attention, (config.heads, len(qkv)),
                qkv, *gains, rope, places, memory.pages, memory.cache[layer], target,
                places.stride(0), config.epsilon,
                HEADS=config.heads, KV_HEADS=config.kv_heads, D=config.head_size,
                WINDOW=config.window or memory.span, SPAN=memory.span, PAGE=PAGE_ROWS, BLOCK=block,
                num_warps=1 if target is None else warps,
                overlap=target is None or not runs,  # it reads the cache before it waits
            )  # fmt: skip
        return out

    def sample(
        self,
        logits: Tensor,
        settings: Tensor,
        seen: Tensor | None,
        end: int,
        codes: Tensor,
        index: int,
        table: Tensor,
        out: Tensor,
    ) -> None:
        """Draw `codes[:, index]` and put their rows of `table` in `out`. Code 0 alone has `seen`.

        A row of `settings` has the slot, frames made, whether it may end, the penalty; temperature, top-k
        and top-p for code 0, and for the others; and 16 uniform numbers, of which -1 - c forces code c.
        """
        size, width = logits.shape[1], table.shape[1]
        self.launch(
            kernels.sample, (len(logits),),
            logits, settings, seen, codes, table, out, index,
            logits.stride(0), settings.stride(0), out.stride(0),
            SIZE=size, END=end, WIDTH=width,
            BLOCK=triton.next_power_of_2(size), WIDTH_BLOCK=triton.next_power_of_2(width),
        )  # fmt: skip

    def embed(self, table: Tensor, starts: Tensor, ids: Tensor, drawn: Tensor, out: Tensor) -> None:
        """Sum each row's entries of `table`, where the ids of column i count from `starts[i]`.

        -1 adds nothing, and the ids of `DRAWING` stand for the codes in `drawn`.
        """
        width = table.shape[1]
        self.launch(
            kernels.embed, (triton.cdiv(width, 256), len(ids)),
            table, starts, ids, drawn, out, ids.stride(0), out.stride(0),
            COUNT=ids.shape[1], WIDTH=width, BLOCK=256,
        )  # fmt: skip

    def carry(self, x: Tensor, state: Tensor, places: Tensor) -> None:
        """Fill the head of each frame of `x` with the steps before it, and save each stream's last ones.

        A row of `places` has the slot, the position, how many of the stream's frames come before it in this
        batch, the row of `state` to read, and for the stream's last frame another row to write, else -1.
        """
        past, block = state[0].numel(), 2048 if self.device.type == "cuda" else 1 << 13
        self.launch(
            kernels.carry, (triton.cdiv(past, block), len(x), 2),
            x, state, places, places.stride(0), past, x.stride(0) - past, BLOCK=block,
        )  # fmt: skip
