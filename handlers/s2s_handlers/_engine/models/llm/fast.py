"""The LLM as a CUDA graph per batch size. Each graph goes from input tokens to sampled tokens."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.cuda import paged
from s2s_handlers._engine.cuda.ops import GPU, Dense, KVCache
from s2s_handlers._engine.cuda.stack import FastStack, WeightConverter
from s2s_handlers._engine.cuda.step import GraphStep, capture_steps, compile_steps

from .memory import count_pages
from .messages import Setup
from .network import Network, sample
from .runner import MAX_BATCH, MAX_STREAMS, Batch, Sequence

DECODE_SIZES = (1, 2, 4, 8, 16, 32, MAX_BATCH)
PREFILL_SIZES = (16, 32, 64, 96, 128, 192, 256, 384, 512)
FUSED_ROWS = 64  # up to this batch size our fused kernels are faster, and above it cuBLAS is

# A step's table has a row per token: the slot, position and tile size that `paged` needs, and the token id.
# Row i also describes sequence i: which row holds its last token, and its sampling settings.
_TOKEN, _LAST_TOKEN_ROW, _SAMPLING = 3, 4, slice(5, 8)
_PADDING = [MAX_STREAMS, 0, 1, 0, 0, 0, 1, 0]  # padding writes to a spare slot and page


class PagedStack(FastStack):
    def run(self, x: Tensor, metadata: Tensor, kv_cache: KVCache, tiled: bool) -> None:
        """Run the rows `x` through every layer, in place."""
        gpu, epsilon = self._gpu, self.config.epsilon
        for index, layer in enumerate(self._layers):
            qkv = self._project(x, layer.qkv)
            queries = paged.store_kv(
                gpu, qkv, metadata, kv_cache, index, self._rope, layer.norm_weights, epsilon
            )
            self._add(x, paged.attend(gpu, queries, metadata, kv_cache, index, tiled), layer.out_proj)
            self._add(x, self._project(x, layer.up), layer.down)

    def _project(self, x: Tensor, layer: Dense) -> Tensor:
        if len(x) <= FUSED_ROWS:
            return self._gpu.linear(x, layer)
        y = F.linear(F.rms_norm(x, x.shape[1:], eps=layer.epsilon), layer.weight)
        return F.silu(y[:, 0::2]) * y[:, 1::2] if layer.activation else y

    def _add(self, x: Tensor, y: Tensor, layer: Dense) -> None:
        if len(x) <= FUSED_ROWS:
            self._gpu.matmul(y, layer, x, residual=x)
        else:
            x.addmm_(y, layer.weight.T)


class FastBackend:
    def __init__(self, setup: Setup, gpu: GPU, network: Network) -> None:
        """`network` may be on the CPU, so that the GPU never holds the weights twice."""
        self._setup, self.gpu, model = setup, gpu, network.model
        self._stack = PagedStack(WeightConverter(gpu, network.head.dtype), model, setup.context)
        self._norm = model.norm.weight.to(gpu.device)
        self._head = network.head.to(gpu.device)
        self._embeddings = self._head if network.config.tied else model.embed_tokens.weight.to(gpu.device)
        self.logits = self._head.new_zeros(MAX_BATCH, len(self._head))  # of the last step
        self.batch_tokens = PREFILL_SIZES[-1]
        self.resize(grow=False)

    def resize(self, grow: bool) -> None:
        self.steps: list[GraphStep] = []  # their graphs point into the old cache
        self._kv_cache: KVCache | None = None
        self.pages = count_pages(self._setup, self._stack.config, self._head.dtype, grow)
        shape = MAX_STREAMS + 1, -(-self._setup.context // PAGE_SIZE)
        table = torch.full(shape, self.pages, device=self.gpu.device)
        self._kv_cache = self._stack.new_kv_cache((self.pages + 1) * PAGE_SIZE, self._setup.context, table)
        self.steps = [
            GraphStep(self.gpu, partial(self._forward, tiled=tiled), sizes, _PADDING, torch.float32)
            for tiled, sizes in ((True, PREFILL_SIZES), (False, DECODE_SIZES))
        ]
        if grow:
            self.capture()

    def capture(self) -> None:
        if self.gpu.device.type == "cuda":  # else Triton's interpreter runs the steps
            compile_steps(self.gpu, self.steps)
            capture_steps(self.steps)

    def open(self, sequence: Sequence) -> None:
        assert self._kv_cache and self._kv_cache.page_table is not None
        self._kv_cache.page_table[sequence.slot, : len(sequence.pages)] = torch.tensor(sequence.pages)

    def forward(self, batch: Batch) -> list[int]:
        table, row = np.zeros((sum(count for _, count in batch), len(_PADDING)), np.float32), 0
        for index, (sequence, count) in enumerate(batch):
            start = sequence.num_computed
            for at in range(count):
                tile = 0 if at % paged.TILE_TOKENS else min(paged.TILE_TOKENS, count - at)
                table[row + at, :_LAST_TOKEN_ROW] = (
                    sequence.slot,
                    start + at,
                    tile,
                    sequence.tokens[start + at],
                )
            row += count
            table[index, _LAST_TOKEN_ROW:] = row - 1, *sequence.settings(count)
        prefill, decode = self.steps
        step = prefill if len(table) > len(batch) else decode
        step.start(table)
        return step.result(len(batch))[:, 0].tolist()

    def _forward(self, table: Tensor, tiled: bool) -> Tensor:
        assert self._kv_cache
        metadata, count = table.long(), min(len(table), MAX_BATCH)
        x = F.embedding(metadata[:, _TOKEN], self._embeddings)
        self._stack.run(x, metadata, self._kv_cache, tiled)
        last = x[metadata[:count, _LAST_TOKEN_ROW]] if tiled else x
        last = F.rms_norm(last, last.shape[1:], self._norm, self._stack.config.epsilon)
        return sample(torch.mm(last, self._head.T, out=self.logits[:count]), table[:count, _SAMPLING])
