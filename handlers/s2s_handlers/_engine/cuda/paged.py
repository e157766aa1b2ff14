"""Attention on tensor cores over a paged cache, for the long contexts of the LLM and of Whisper.

A batch is a flat list of tokens, in which each sequence's tokens are adjacent. They attend in groups, called
tiles. A token's row of `metadata` starts with its slot, its position, and the size of the tile that begins at
this token, or 0 if none does.
"""

import torch
import triton
from torch import Tensor

from s2s_handlers._engine.common.config import PAGE_SIZE

from . import paged_kernels as kernels
from .ops import GPU, KVCache

TILE_TOKENS = 16  # the largest tile
_MAX_SPLITS = 16


def store_kv(
    gpu: GPU,
    qkv: Tensor,
    metadata: Tensor,
    kv_cache: KVCache,
    layer: int,
    rope: Tensor | None = None,
    norm_weights: tuple[Tensor | None, Tensor | None] = (None, None),
    epsilon: float = 0.0,
) -> Tensor:
    """Apply QK-norm and RoPE, put the keys and values in the cache, and return the queries."""
    assert kv_cache.page_table is not None
    _, _, kv_heads, _, size = kv_cache.tensor.shape
    heads = qkv.shape[1] // size - 2 * kv_heads
    queries = qkv.new_empty(len(qkv), heads * size)
    gpu.launch(
        kernels.store_kv, (len(qkv), kv_heads),
        qkv, *norm_weights, rope, metadata, kv_cache.page_table, kv_cache.tensor[layer], queries,
        metadata.stride(0), kv_cache.page_table.stride(0), epsilon,
        HEADS=heads, KV_HEADS=kv_heads, D=size, GROUP=triton.next_power_of_2(heads // kv_heads),
        PAGE=PAGE_SIZE, num_warps=2,
    )  # fmt: skip
    return queries


def attend(gpu: GPU, queries: Tensor, metadata: Tensor, kv_cache: KVCache, layer: int, tiled: bool) -> Tensor:
    """Each token sees its slot's cache up to its own position. Unless `tiled`, every tile is one token."""
    assert kv_cache.page_table is not None
    _, _, kv_heads, _, size = kv_cache.tensor.shape
    rows, heads = len(queries), queries.shape[1] // size
    group = triton.next_power_of_2(heads // kv_heads)
    tokens = TILE_TOKENS if tiled else max(1, 16 // group)  # tl.dot needs at least 16 rows
    # A small batch would leave most SMs idle, so each context is split among several of them.
    programs = kv_heads * (triton.cdiv(rows, TILE_TOKENS) if tiled else rows)
    splits = min(_MAX_SPLITS, triton.next_power_of_2(triton.cdiv(gpu.sm_count, programs)))
    out = torch.empty_like(queries)
    parts = queries.new_empty(rows, heads, splits, size, dtype=torch.float32) if splits > 1 else out
    weights = parts.new_empty(rows, heads, splits) if splits > 1 else None
    gpu.launch(
        kernels.attend, (kv_heads, splits, rows),
        queries, metadata, kv_cache.page_table, kv_cache.tensor[layer], parts, weights,
        metadata.stride(0), kv_cache.page_table.stride(0),
        HEADS=heads, KV_HEADS=kv_heads, D=size, GROUP=group, TOKENS=tokens, SPLITS=splits, PAGE=PAGE_SIZE,
        num_stages=1 if queries.dtype == torch.float32 else 3 if gpu.shared_memory > 160_000 else 2,
    )  # fmt: skip
    if splits > 1:
        gpu.launch(
            kernels.merge_splits, (rows * heads,), parts, weights, out, SPLITS=splits, D=size, num_warps=2
        )
    return out
