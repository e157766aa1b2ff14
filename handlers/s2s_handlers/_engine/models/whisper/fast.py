"""Whisper as CUDA graphs: one from samples to the encoded clip, and one for each batch of the decoder."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from s2s_handlers._engine.common.config import PAGE_ROWS
from s2s_handlers._engine.cuda import paged
from s2s_handlers._engine.cuda.ops import Card, Memory
from s2s_handlers._engine.cuda.step import Step, capture_steps, compile_steps

from .messages import WINDOW_SAMPLES, Floats
from .network import Network
from .runner import MAX_BATCH, Line

DECODE_SIZES = (1, 4, 8, 16, MAX_BATCH)
_QUICKEST_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class FastBackend:
    def __init__(self, card: Card, network: Network, slots: int) -> None:
        self.slots, self._card, self._network, config = slots, card, network, network.config
        self._audio = self._memory(config.max_source_positions, slots)
        self._text = self._memory(config.max_target_positions, slots + 1)  # padding writes to the last
        self._logits = torch.zeros(MAX_BATCH, config.vocab_size, device=card.device)
        # The encoder's one line has the slot, and then the samples.
        self._window = np.zeros((1, 1 + WINDOW_SAMPLES), np.float32)
        self.encoder = Step(card, self._encode, [1], self._window[0].tolist(), torch.float32)
        padding = self._line(Line(0, 0, 0, False), slots)
        self.decoder = Step(card, self._decode, DECODE_SIZES, padding, torch.int64)
        if card.device.type == "cuda":  # else Triton's interpreter runs the steps
            compile_steps(card, [self.decoder])
            capture_steps([self.encoder, self.decoder])

    def encode(self, slot: int, samples: Floats) -> None:
        line = self._window[0]
        line[0], line[1 : 1 + len(samples)], line[1 + len(samples) :] = slot, samples, 0
        self.encoder.start(self._window)

    def decode(self, lines: list[Line]) -> Floats:
        return self.decoder(np.array([self._line(line, line.slot) for line in lines]))

    def logits(self, line: int) -> Floats:
        return self._logits[line].cpu().numpy().copy()

    def _memory(self, rows: int, slots: int) -> Memory:
        """Every slot has its own pages, for good."""
        config, pages, device = self._network.config, -(-rows // PAGE_ROWS), self._card.device
        heads = config.decoder_attention_heads
        shape = config.decoder_layers, slots * pages * PAGE_ROWS, heads, 2, config.d_model // heads
        cache = torch.zeros(shape, dtype=self._network.dtype, device=device)
        return Memory(cache, pages * PAGE_ROWS, torch.arange(slots * pages, device=device).view(slots, pages))

    def _line(self, line: Line, text_slot: int) -> list[int]:
        """Its place in the text and in the audio, as `paged` wants them. It hears all of the audio."""
        last = self._network.config.max_source_positions - 1
        return [text_slot, line.position, 1, line.slot, last, 1, line.token, line.first]

    def _encode(self, table: Tensor) -> None:
        with sdpa_kernel(_QUICKEST_FIRST, set_priority=True):
            layers = self._network.encode(table[0, 1:])
        rows = table[0, 0].long() * self._audio.span + torch.arange(len(layers[0]), device=table.device)
        for cache, layer in zip(self._audio.cache, layers, strict=True):
            cache.index_copy_(0, rows, layer.unflatten(1, (2, cache.shape[1], -1)).transpose(1, 2))

    def _decode(self, table: Tensor) -> Tensor:
        card, in_text, in_audio = self._card, table[:, :3], table[:, 3:6]

        def attend(layer: int, qkv: Tensor) -> Tensor:
            queries = paged.store(card, qkv, in_text, self._text, layer)
            return paged.attend(card, queries, in_text, self._text, layer, tiled=False)

        def hear(layer: int, queries: Tensor) -> Tensor:
            return paged.attend(card, queries, in_audio, self._audio, layer, tiled=False)

        logits = self._logits[: len(table)].copy_(
            self._network.decode(table[:, 6], table[:, 1], attend, hear)
        )
        return self._network.choose(logits, table[:, 7])
