"""The LLM as CUDA graphs: one for each batch size, from the tokens that go in to those that are drawn."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from s2s_handlers._engine.common.config import PAGE_ROWS
from s2s_handlers._engine.cuda import paged
from s2s_handlers._engine.cuda.ops import Card, Dense, Memory
from s2s_handlers._engine.cuda.stack import FastStack, Folder
from s2s_handlers._engine.cuda.step import Step, capture_steps, compile_steps

from .memory import count_pages
from .messages import Setup
from .network import Network, sample
from .runner import MAX_BATCH, MAX_STREAMS, Batch, Sequence

DECODE_SIZES = (1, 2, 4, 8, 16, 32, MAX_BATCH)
PREFILL_SIZES = (16, 32, 64, 96, 128, 192, 256, 384, 512)
FUSED_ROWS = 64  # up to here a step is bound by reading the weights; past it, cuBLAS's products are quicker

# A step's table has a line for each token: slot, position and tile, as `paged` wants them, and the token.
# Line i also speaks for sequence i: the line of its last token, and how to sample.
_TOKEN, _LAST_LINE, _SAMPLING = 3, 4, slice(5, 8)
_PADDING = [MAX_STREAMS, 0, 1, 0, 0, 0, 1, 0]  # it writes to a slot and a page of its own


class PagedStack(FastStack):
    def run(self, x: Tensor, places: Tensor, memory: Memory, tiled: bool) -> None:
        """Take the rows `x` through every layer, in place."""
        card, epsilon = self._card, self.config.epsilon
        for index, layer in enumerate(self._layers):
            qkv = self._project(x, layer.qkv)
            queries = paged.store(card, qkv, places, memory, index, self._rope, layer.gains, epsilon)
            self._add(x, paged.attend(card, queries, places, memory, index, tiled), layer.mix)
            self._add(x, self._project(x, layer.up), layer.down)

    def _project(self, x: Tensor, layer: Dense) -> Tensor:
        if len(x) <= FUSED_ROWS:
            return self._card.linear(x, layer)
        y = F.linear(F.rms_norm(x, x.shape[1:], eps=layer.epsilon), layer.weight)
        return F.silu(y[:, 0::2]) * y[:, 1::2] if layer.activation else y

    def _add(self, x: Tensor, y: Tensor, layer: Dense) -> None:
        if len(x) <= FUSED_ROWS:
            self._card.matmul(y, layer, x, residual=x)
        else:
            x.addmm_(y, layer.weight.T)


class FastBackend:
    def __init__(self, setup: Setup, card: Card, network: Network) -> None:
        """`network` may be on the CPU, so that the GPU never holds the weights twice."""
        self._setup, self.card, model = setup, card, network.model
        self._stack = PagedStack(Folder(card, network.head.dtype), model, setup.context)
        self._norm = model.norm.weight.to(card.device)
        self._head = network.head.to(card.device)
        self._embeddings = self._head if network.config.tied else model.embed_tokens.weight.to(card.device)
        self.logits = self._head.new_zeros(MAX_BATCH, len(self._head))  # of the last step
        self.batch_tokens = PREFILL_SIZES[-1]
        self.resize(grow=False)

    def resize(self, grow: bool) -> None:
        self.steps: list[Step] = []  # their graphs point into the old cache
        self._memory: Memory | None = None
        self.pages = count_pages(self._setup, self._stack.config, self._head.dtype, grow)
        shape = MAX_STREAMS + 1, -(-self._setup.context // PAGE_ROWS)
        table = torch.full(shape, self.pages, device=self.card.device)
        self._memory = self._stack.memory((self.pages + 1) * PAGE_ROWS, self._setup.context, table)
        self.steps = [
            Step(self.card, partial(self._forward, tiled=tiled), sizes, _PADDING, torch.float32)
            for tiled, sizes in ((True, PREFILL_SIZES), (False, DECODE_SIZES))
        ]
        if grow:
            self.capture()

    def capture(self) -> None:
        if self.card.device.type == "cuda":  # else Triton's interpreter runs the steps
            compile_steps(self.card, self.steps)
            capture_steps(self.steps)

    def open(self, sequence: Sequence) -> None:
        assert self._memory and self._memory.pages is not None
        self._memory.pages[sequence.slot, : len(sequence.pages)] = torch.tensor(sequence.pages)

    def forward(self, batch: Batch) -> list[int]:
        table, line = np.zeros((sum(count for _, count in batch), len(_PADDING)), np.float32), 0
        for index, (sequence, count) in enumerate(batch):
            fed = sequence.fed
            for at in range(count):
                tile = 0 if at % paged.TILE_TOKENS else min(paged.TILE_TOKENS, count - at)
                table[line + at, :_LAST_LINE] = sequence.slot, fed + at, tile, sequence.tokens[fed + at]
            line += count
            table[index, _LAST_LINE:] = line - 1, *sequence.settings(count)
        prefill, decode = self.steps
        step = prefill if len(table) > len(batch) else decode
        step.start(table)
        return step.result(len(batch))[:, 0].tolist()

    def _forward(self, table: Tensor, tiled: bool) -> Tensor:
        assert self._memory
        places, count = table.long(), min(len(table), MAX_BATCH)
        x = F.embedding(places[:, _TOKEN], self._embeddings)
        self._stack.run(x, places, self._memory, tiled)
        last = x[places[:count, _LAST_LINE]] if tiled else x
        last = F.rms_norm(last, last.shape[1:], self._norm, self._stack.config.epsilon)
        return sample(torch.mm(last, self._head.T, out=self.logits[:count]), table[:count, _SAMPLING])
