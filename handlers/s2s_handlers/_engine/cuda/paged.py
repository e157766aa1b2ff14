"""Attention on tensor cores over a paged cache, for the long contexts of the LLM and of Whisper.

A batch is a flat list of tokens, in which each sequence's tokens are adjacent. A token's row of `places`
begins with its slot, its position and its tile: how many tokens, from this one on, attend together. Tokens
inside a tile have 0 there.
"""

import torch
import triton
from torch import Tensor

from s2s_handlers._engine.common.config import PAGE_ROWS

from . import paged_kernels as kernels
from .ops import Card, Memory

TILE_TOKENS = 16  # the most in one tile
_MOST_SPLITS = 16


def store(
    card: Card,
    qkv: Tensor,
    places: Tensor,
    memory: Memory,
    layer: int,
    rope: Tensor | None = None,
    gains: tuple[Tensor | None, Tensor | None] = (None, None),
    epsilon: float = 0.0,
) -> Tensor:
    """Apply the head norms and RoPE, put the keys and values in the cache, and return the queries."""
    assert memory.pages is not None
    _, _, kv_heads, _, size = memory.cache.shape
    heads = qkv.shape[1] // size - 2 * kv_heads
    queries = qkv.new_empty(len(qkv), heads * size)
    card.launch(
        kernels.store, (len(qkv), kv_heads),
        qkv, *gains, rope, places, memory.pages, memory.cache[layer], queries,
        places.stride(0), memory.pages.stride(0), epsilon,
        HEADS=heads, KV_HEADS=kv_heads, D=size, GROUP=triton.next_power_of_2(heads // kv_heads),
        PAGE=PAGE_ROWS, num_warps=2,
    )  # fmt: skip
    return queries


def attend(card: Card, queries: Tensor, places: Tensor, memory: Memory, layer: int, tiled: bool) -> Tensor:
    """Each token sees its slot's cache up to its own position. Unless `tiled`, every tile is one token."""
    assert memory.pages is not None
    _, _, kv_heads, _, size = memory.cache.shape
    rows, heads = len(queries), queries.shape[1] // size
    group = triton.next_power_of_2(heads // kv_heads)
    tokens = TILE_TOKENS if tiled else max(1, 16 // group)  # a product needs at least 16 rows
    # A small batch would leave most processors idle, so its contexts are split among them.
    programs = kv_heads * (triton.cdiv(rows, TILE_TOKENS) if tiled else rows)
    splits = min(_MOST_SPLITS, triton.next_power_of_2(triton.cdiv(card.processors, programs)))
    out = torch.empty_like(queries)
    parts = queries.new_empty(rows, heads, splits, size, dtype=torch.float32) if splits > 1 else out
    weights = parts.new_empty(rows, heads, splits) if splits > 1 else None
    card.launch(
        kernels.attend, (kv_heads, splits, rows),
        queries, places, memory.pages, memory.cache[layer], parts, weights,
        places.stride(0), memory.pages.stride(0),
        HEADS=heads, KV_HEADS=kv_heads, D=size, GROUP=group, TOKENS=tokens, SPLITS=splits, PAGE=PAGE_ROWS,
        num_stages=1 if queries.dtype == torch.float32 else 3 if card.shared_memory > 160_000 else 2,
    )  # fmt: skip
    if splits > 1:
        card.launch(kernels.join, (rows * heads,), parts, weights, out, SPLITS=splits, D=size, num_warps=2)
    return out
