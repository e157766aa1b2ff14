"""Launches the Triton kernels, with tile sizes that suit the GPU and the batch."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import triton
from torch import Tensor

from s2s_handlers._engine.common.config import PAGE_SIZE, StackConfig

from . import kernels


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    split: int = 1  # split-K: how many warps share the inner dimension
    stages: int = 3
    warps: int = 4


@dataclass(frozen=True)
class Dense:
    """A linear layer, or a causal convolution whose taps are concatenated, the oldest first."""

    weight: Tensor  # [outputs, taps x channels]
    bias: Tensor | None = None  # float32
    epsilon: float | None = None  # of an RMSNorm on the input; its weights are folded into `weight`
    activation: Literal["gelu", "swiglu"] | None = None  # for SwiGLU, gate and up rows alternate
    taps: int = 1
    dilation: int = 1


@dataclass(frozen=True)
class KVCache:
    """A transformer's keys and values: in pages, or without a page table in a ring buffer per slot."""

    tensor: Tensor  # [layers, rows, kv heads, 2, head size]
    slot_size: int  # the most positions that one slot holds
    page_table: Tensor | None = None  # [slots, slot_size / PAGE_SIZE]


@dataclass
class GPU:
    """The properties of a device that affect tiling, and a method to launch each kernel on it."""

    device: torch.device
    sm_count: int
    shared_memory: int
    use_pdl: bool  # programmatic dependent launch
    compiling: bool = False

    @classmethod
    def of(cls, device: torch.device) -> "GPU":
        if device.type == "cpu":  # Triton's interpreter
            return cls(device, 1, 1 << 30, use_pdl=False)
        it = torch.cuda.get_device_properties(device)
        return cls(device, it.multi_processor_count, it.shared_memory_per_block_optin, use_pdl=it.major >= 9)

    @contextmanager
    def compile_only(self) -> Iterator[None]:
        """Inside this block, a launch compiles its kernel on a thread pool instead of running it."""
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
        self, kernel: Any, grid: tuple[int, ...], *args: Any, use_pdl: bool = True, **kwargs: Any
    ) -> None:
        use_pdl = use_pdl and self.use_pdl
        options = {"launch_pdl": True} if use_pdl else {}
        kernel.run(*args, grid=grid, warmup=self.compiling, USE_PDL=use_pdl, **options, **kwargs)

    def tile(self, frames: int, steps: int, layer: Dense) -> Tile:
        """These rules come from timing each layer's candidates inside whole graphs on an H100."""
        rows, (outputs, depth) = frames * steps, layer.weight.shape
        if self.device.type == "cpu":  # Triton's interpreter is faster with fewer, larger tiles
            m, n = (min(1024, triton.next_power_of_2(it)) for it in (rows, outputs))
            return Tile(m, n, 256 if m == 1 else 128, 1 + (rows < 16))
        # A fixed order of summation, so that a row's result does not depend on the rest of its batch.
        if layer.weight.dtype == torch.float32:
            return Tile(16, 16, 128, 4) if steps < 32 else Tile(32, 32, 32)
        if rows == 1 and outputs > 2048 and depth % 1024:  # a part-filled last block pays only in a long row
            return Tile(1, 8, 1024, warps=8) if depth > 4096 else Tile(1, 8, 512)
        if rows == 1:
            n = 8 if outputs > 2048 else 4 if outputs > 1024 else 2
            return Tile(1, n, 8192 // n)
        if rows <= 16 and outputs > 4096:
            return Tile(16, 32, 256, 4)
        # Take the largest tile that still gives each SM at least this many blocks.
        choices = [(Tile(128, 64, 64, stages=4), 1.4)] if rows > 128 and layer.epsilon is None else []
        if rows > 16:
            stages = 4 if depth > 2048 and layer.epsilon is not None else 3
            choices += [(Tile(64, 64, 128, stages=stages), 0.7), (Tile(64, 32, 128, stages=4), 0.7)]
        choices += [(Tile(64, 16, 128, stages=5), 0.7)] if rows > 32 else []
        for tile, blocks in choices:
            if triton.cdiv(rows, tile.m) * triton.cdiv(outputs, tile.n) >= blocks * self.sm_count:
                return tile._replace(n=16) if outputs <= 16 else tile
        return Tile(16, 16, 256, 4, stages=5)

    def matmul(
        self,
        x: Tensor,
        layer: Dense,
        out: Tensor | None,
        residual: Tensor | None = None,
        snake: Tensor | None = None,
        snake_out: Tensor | None = None,
    ) -> None:
        """Write layer(x) + residual to `out`, and the Snake activation of that to `snake_out`.

        `snake` holds the activation's frequencies and gains, as [2, outputs].
        Tensors are [rows, width] or [frames, steps, width], and contiguous except for their first stride.
        For a convolution, each frame of `x` starts with the earlier steps that its taps need.
        """
        (outputs, depth), width = layer.weight.shape, x.shape[-1]
        steps = x.shape[1] - (layer.taps - 1) * layer.dilation if x.dim() == 3 else 1
        rows, taps = len(x) * steps, layer.taps if layer.dilation > 1 else 1  # adjacent taps are one long row
        channels = depth // taps
        m, n, k, split, stages, warps = self.tile(len(x), steps, layer)
        k = max(16, min(k, triton.next_power_of_2(channels) if m == 1 else channels & -channels))
        while (m + n) * k * x.element_size() * stages > self.shared_memory and m > 1:
            k //= 2
        self.launch(
            kernels.matmul, (triton.cdiv(outputs, n), triton.cdiv(rows, m)),
            x, layer.weight, layer.bias, residual, snake, out, snake_out,
            rows, steps, outputs, channels, layer.dilation * width,
            *(0 if tensor is None else tensor.stride(0) for tensor in (x, residual, out, snake_out)),
            width, layer.epsilon or 0.0,
            TAPS=taps, NORM=layer.epsilon is not None, ACTIVATION=layer.activation, RAGGED=channels % k > 0,
            M=m, N=n, K=k, SPLIT=min(split, k // 16), num_stages=stages, num_warps=warps,
        )  # fmt: skip

    def linear(self, x: Tensor, layer: Dense) -> Tensor:
        out = x.new_empty(*x.shape[:-1], len(layer.weight) // (2 if layer.activation == "swiglu" else 1))
        self.matmul(x, layer, out)
        return out

    def attention(
        self,
        qkv: Tensor,
        norm_weights: tuple[Tensor | None, Tensor | None],
        rope: Tensor,
        metadata: Tensor,
        kv_cache: KVCache,
        layer: int,
        config: StackConfig,
        multi_token: bool,
    ) -> Tensor:
        """Apply QK-norm and RoPE, store the keys and values, and attend.

        Each row of `metadata` starts with a slot and a position. With `multi_token`, a slot may have
        several rows, so a first launch stores all the keys before a second one reads them.
        """
        out = qkv.new_empty(len(qkv), config.heads * config.head_size)
        block, warps = (16, 2) if kv_cache.slot_size <= 16 else (32, 4)
        for target in (None, out) if multi_token else (out,):
            self.launch(
                kernels.attention, (config.heads, len(qkv)),
                qkv, *norm_weights, rope, metadata, kv_cache.page_table, kv_cache.tensor[layer], target,
                metadata.stride(0), config.epsilon,
                HEADS=config.heads, KV_HEADS=config.kv_heads, D=config.head_size,
                WINDOW=config.window or kv_cache.slot_size, SPAN=kv_cache.slot_size, PAGE=PAGE_SIZE,
                BLOCK=block, num_warps=1 if target is None else warps,
                # The kernel prefetches keys before it waits, so it must not overlap the one that stores them.
                use_pdl=target is None or not multi_token,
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
        """Sample `codes[:, index]`, and copy their embeddings from `table` to `out`.

        Only code 0 has `seen`, for the repetition penalty. A row of `settings` holds, in order:
        - the slot, the frames generated so far, whether the stream may end, and the repetition penalty;
        - temperature, top-k and top-p for code 0, and then for the other codes;
        - a uniform random number for each of the 16 codes. The value -1 - c forces code c.
        """
        size, width = logits.shape[1], table.shape[1]
        self.launch(
            kernels.sample, (len(logits),),
            logits, settings, seen, codes, table, out, index,
            logits.stride(0), settings.stride(0), out.stride(0),
            SIZE=size, END=end, WIDTH=width,
            BLOCK=triton.next_power_of_2(size), WIDTH_BLOCK=triton.next_power_of_2(width),
        )  # fmt: skip

    def embed(self, table: Tensor, starts: Tensor, ids: Tensor, sampled: Tensor, out: Tensor) -> None:
        """Sum each row's embeddings from `table`. The ids in column i are offset by `starts[i]`.

        The id -1 adds nothing. Ids below that (`PENDING_FRAME`) refer to the codes in `sampled`.
        """
        width = table.shape[1]
        self.launch(
            kernels.embed, (triton.cdiv(width, 256), len(ids)),
            table, starts, ids, sampled, out, ids.stride(0), out.stride(0),
            COUNT=ids.shape[1], WIDTH=width, BLOCK=256,
        )  # fmt: skip

    def update_conv_state(self, x: Tensor, state: Tensor, metadata: Tensor) -> None:
        """Fill the start of each frame of `x` with the steps before it, and save each stream's last steps.

        A row of `metadata` holds the slot, the position, how many frames of the same stream come earlier in
        this batch, the row of `state` to read, and the row to write (-1 except for a stream's last frame).
        """
        past, block = state[0].numel(), 2048 if self.device.type == "cuda" else 1 << 13
        self.launch(
            kernels.update_conv_state, (triton.cdiv(past, block), len(x), 2),
            x, state, metadata, metadata.stride(0), past, x.stride(0) - past, BLOCK=block,
        )  # fmt: skip
