"""Whisper as CUDA graphs: one from samples to the encoded clip, and one for each batch of the decoder."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.cuda import paged
from s2s_handlers._engine.cuda.ops import GPU, KVCache
from s2s_handlers._engine.cuda.step import GraphStep, capture_steps, compile_steps

from .messages import WINDOW_SAMPLES, Floats
from .network import Network
from .runner import MAX_BATCH, DecoderInput

DECODE_SIZES = (1, 4, 8, 16, MAX_BATCH)
_FASTEST_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class FastBackend:
    def __init__(self, gpu: GPU, network: Network, slots: int) -> None:
        self.slots, self._gpu, self._network, config = slots, gpu, network, network.config
        self._audio = self._new_kv_cache(config.max_source_positions, slots)
        self._text = self._new_kv_cache(config.max_target_positions, slots + 1)  # padding writes to the last
        self._logits = torch.zeros(MAX_BATCH, config.vocab_size, device=gpu.device)
        # The encoder's table is a single row: the slot, the number of samples, and the samples.
        self.encoder = GraphStep(gpu, self._encode, [1], [0.0] * (2 + WINDOW_SAMPLES), torch.float32)
        padding = self._table_row(DecoderInput(0, 0, 0, False), slots)
        self.decoder = GraphStep(gpu, self._decode, DECODE_SIZES, padding, torch.int64)
        if gpu.device.type == "cuda":  # else Triton's interpreter runs the steps
            compile_steps(gpu, [self.decoder])
            capture_steps([self.encoder, self.decoder])

    def encode(self, slot: int, samples: Floats) -> None:
        self.encoder.start(np.concatenate([[slot, len(samples)], samples], dtype=np.float32)[None])

    def decode(self, inputs: list[DecoderInput]) -> Floats:
        return self.decoder(np.array([self._table_row(item, item.slot) for item in inputs]))

    def logits(self, index: int) -> Floats:
        return self._logits[index].cpu().numpy().copy()

    def _new_kv_cache(self, rows: int, slots: int) -> KVCache:
        """Each slot owns a fixed set of pages."""
        config, pages, device = self._network.config, -(-rows // PAGE_SIZE), self._gpu.device
        heads = config.decoder_attention_heads
        shape = config.decoder_layers, slots * pages * PAGE_SIZE, heads, 2, config.d_model // heads
        cache = torch.zeros(shape, dtype=self._network.dtype, device=device)
        return KVCache(
            cache, pages * PAGE_SIZE, torch.arange(slots * pages, device=device).view(slots, pages)
        )

    def _table_row(self, item: DecoderInput, text_slot: int) -> list[int]:
        """`paged`'s metadata for self-attention, then for cross-attention over all audio, then the token."""
        last = self._network.config.max_source_positions - 1
        return [text_slot, item.position, 1, item.slot, last, 1, item.token, item.first]

    def _encode(self, table: Tensor) -> None:
        # The end of a longer clip may still be in the table. Clearing it here is quicker than on the host.
        samples = table[0, 2:].where(torch.arange(WINDOW_SAMPLES, device=table.device) < table[0, 1], 0)
        with sdpa_kernel(_FASTEST_FIRST, set_priority=True):
            layers = self._network.encode(samples)
        rows = table[0, 0].long() * self._audio.slot_size + torch.arange(len(layers[0]), device=table.device)
        for cache, layer in zip(self._audio.tensor, layers, strict=True):
            cache.index_copy_(0, rows, layer.unflatten(1, (2, cache.shape[1], -1)).transpose(1, 2))

    def _decode(self, table: Tensor) -> Tensor:
        gpu, in_text, in_audio = self._gpu, table[:, :3], table[:, 3:6]

        def attend(layer: int, qkv: Tensor) -> Tensor:
            queries = paged.store_kv(gpu, qkv, in_text, self._text, layer)
            return paged.attend(gpu, queries, in_text, self._text, layer, tiled=False)

        def cross_attend(layer: int, queries: Tensor) -> Tensor:
            return paged.attend(gpu, queries, in_audio, self._audio, layer, tiled=False)

        logits = self._logits[: len(table)].copy_(
            self._network.decode(table[:, 6], table[:, 1], attend, cross_attend)
        )
        return self._network.choose(logits, table[:, 7])
