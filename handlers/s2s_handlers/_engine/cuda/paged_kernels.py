"""The kernels that `paged` launches. `kernels` explains OVERLAP."""

# mypy: ignore-errors

import triton
import triton.language as tl

from .kernels import _turns, _wait


@triton.jit
def _rotate(at, mask, gains, angles, epsilon, D: tl.constexpr):
    """The heads that begin at the addresses `at`, after their norm and RoPE."""
    d = tl.arange(0, D)
    x = tl.load(at + d[None, :], mask, 0.0).to(tl.float32)
    if angles is not None:
        cos, sin = _turns(gains, angles, D)
        partner = tl.load(at + (d ^ (D // 2))[None, :], mask, 0.0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(x * x, 1) / D + epsilon)[:, None] if gains is not None else 1.0
        x = (x * cos[None, :] + partner * sin[None, :]) * scale
    return x


@triton.jit
def store(
    qkv, q_gains, k_gains, rope, places, pages, cache, queries, places_stride, pages_stride, epsilon,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, GROUP: tl.constexpr,
    PAGE: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """One token's key and value head, and the query heads that share them."""
    row, kv_head, d = tl.program_id(0), tl.program_id(1), tl.arange(0, D)[None, :]
    _wait(OVERLAP)
    slot, position = tl.load(places + row * places_stride), tl.load(places + row * places_stride + 1)
    page = tl.load(pages + slot * pages_stride + position // PAGE)
    angles = rope + position * 2 * D if rope is not None else None
    qkv += row * (HEADS + 2 * KV_HEADS) * D

    member = tl.arange(0, GROUP)[:, None]
    head, real = kv_head * (HEADS // KV_HEADS) + member, member < HEADS // KV_HEADS
    query = _rotate(qkv + head * D, real, q_gains, angles, epsilon, D)
    tl.store(queries + (row * HEADS + head) * D + d, query, real)

    one = tl.arange(0, 1)[:, None]
    key = qkv + (HEADS + kv_head + one) * D
    cache += ((page * PAGE + position % PAGE) * KV_HEADS + kv_head) * 2 * D
    tl.store(cache + d, _rotate(key, one == 0, k_gains, angles, epsilon, D))
    tl.store(cache + D + d, tl.load(key + KV_HEADS * D + d))


@triton.jit
def attend(
    queries, places, pages, cache, out, weights, places_stride, pages_stride,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, GROUP: tl.constexpr,
    TOKENS: tl.constexpr, SPLITS: tl.constexpr, PAGE: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """One tile's queries of one key head, over one split of the context, with a running softmax."""
    kv_head, split, row = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    _wait(OVERLAP)
    places += row * places_stride
    count = tl.load(places + 2).to(tl.int32)
    if count > 0:
        pages += tl.load(places) * pages_stride
        position = tl.load(places + 1).to(tl.int32)
        lane, d, within = tl.arange(0, TOKENS * GROUP), tl.arange(0, D)[None, :], tl.arange(0, PAGE)
        token, member = lane // GROUP, lane % GROUP
        real = (token < count) & (member < HEADS // KV_HEADS)
        head = (row + token) * HEADS + kv_head * (HEADS // KV_HEADS) + member
        query = tl.load(queries + head[:, None] * D + d, real[:, None], 0.0)

        top = tl.full((TOKENS * GROUP,), -1e30, tl.float32)  # finite, for a split that holds no key
        total, mix = tl.zeros_like(top), tl.zeros((TOKENS * GROUP, D), tl.float32)
        page_count = tl.cdiv(position + count, PAGE)
        share = tl.cdiv(page_count, SPLITS)
        offsets = (within[:, None] * KV_HEADS + kv_head) * 2 * D + d
        for index in range(split * share, tl.minimum((split + 1) * share, page_count)):
            page, at = cache + tl.load(pages + index) * (PAGE * KV_HEADS * 2 * D), index * PAGE + within
            written = (at < position + count)[:, None]
            keys, values = tl.load(page + offsets, written, 0.0), tl.load(page + offsets + D, written, 0.0)
            scores = tl.dot(query, tl.trans(keys), input_precision="tf32x3") * D**-0.5
            scores = tl.where(at[None, :] <= (position + token)[:, None], scores, -float("inf"))
            higher = tl.maximum(top, tl.max(scores, 1))
            fade, chances = tl.exp(top - higher), tl.exp(scores - higher[:, None])
            top, total = higher, total * fade + tl.sum(chances, 1)
            mix = tl.dot(chances.to(values.dtype), values, mix * fade[:, None], input_precision="tf32x3")

        total = tl.maximum(total, 1e-30)
        part = head * SPLITS + split
        tl.store(out + part[:, None] * D + d, mix / total[:, None], real[:, None])
        if weights is not None:
            tl.store(weights + part, top + tl.log(total), real)


@triton.jit
def join(parts, weights, out, SPLITS: tl.constexpr, D: tl.constexpr, OVERLAP: tl.constexpr):
    """One head's splits, each by its share of the softmax."""
    head, d = tl.program_id(0), tl.arange(0, D)
    part = head * SPLITS + tl.arange(0, SPLITS)
    _wait(OVERLAP)
    logs = tl.load(weights + part)
    shares = tl.exp(logs - tl.max(logs))
    mix = tl.sum(tl.load(parts + part[:, None] * D + d[None, :]) * shares[:, None], 0)
    tl.store(out + head * D + d, mix / tl.sum(shares))
