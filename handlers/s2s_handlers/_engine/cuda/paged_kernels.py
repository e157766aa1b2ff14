"""The kernels that `paged` launches. `kernels` explains USE_PDL."""

# mypy: ignore-errors

import triton
import triton.language as tl

from .kernels import _rope_factors, _wait


@triton.jit
def _rotate(at, mask, norm_weights, angles, epsilon, D: tl.constexpr):
    """Load the heads at the addresses `at`, and apply QK-norm and RoPE."""
    d = tl.arange(0, D)
    x = tl.load(at + d[None, :], mask, 0.0).to(tl.float32)
    if angles is not None:
        cos, sin = _rope_factors(norm_weights, angles, D)
        partner = tl.load(at + (d ^ (D // 2))[None, :], mask, 0.0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(x * x, 1) / D + epsilon)[:, None] if norm_weights is not None else 1.0
        x = (x * cos[None, :] + partner * sin[None, :]) * scale
    return x


@triton.jit
def store_kv(
    qkv, q_norm, k_norm, rope, metadata, pages, cache, queries, metadata_stride, pages_stride, epsilon,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, GROUP: tl.constexpr,
    PAGE: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """Process one KV head of one token, and the query heads that share it."""
    row, kv_head, d = tl.program_id(0), tl.program_id(1), tl.arange(0, D)[None, :]
    _wait(USE_PDL)
    slot, position = tl.load(metadata + row * metadata_stride), tl.load(metadata + row * metadata_stride + 1)
    page = tl.load(pages + slot * pages_stride + position // PAGE)
    angles = rope + position * 2 * D if rope is not None else None
    qkv += row * (HEADS + 2 * KV_HEADS) * D

    member = tl.arange(0, GROUP)[:, None]
    head, valid = kv_head * (HEADS // KV_HEADS) + member, member < HEADS // KV_HEADS
    query = _rotate(qkv + head * D, valid, q_norm, angles, epsilon, D)
    tl.store(queries + (row * HEADS + head) * D + d, query, valid)

    one = tl.arange(0, 1)[:, None]
    key = qkv + (HEADS + kv_head + one) * D
    cache += ((page * PAGE + position % PAGE) * KV_HEADS + kv_head) * 2 * D
    tl.store(cache + d, _rotate(key, one == 0, k_norm, angles, epsilon, D))
    tl.store(cache + D + d, tl.load(key + KV_HEADS * D + d))


@triton.jit
def attend(
    queries, metadata, pages, cache, out, weights, metadata_stride, pages_stride,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, GROUP: tl.constexpr,
    TOKENS: tl.constexpr, SPLITS: tl.constexpr, PAGE: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """Attend from one tile's queries to one split of one KV head's context, with an online softmax."""
    kv_head, split, row = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    _wait(USE_PDL)
    metadata += row * metadata_stride
    count = tl.load(metadata + 2).to(tl.int32)
    if count > 0:
        pages += tl.load(metadata) * pages_stride
        position = tl.load(metadata + 1).to(tl.int32)
        lane, d, within = tl.arange(0, TOKENS * GROUP), tl.arange(0, D)[None, :], tl.arange(0, PAGE)
        token, member = lane // GROUP, lane % GROUP
        valid = (token < count) & (member < HEADS // KV_HEADS)
        head = (row + token) * HEADS + kv_head * (HEADS // KV_HEADS) + member
        query = tl.load(queries + head[:, None] * D + d, valid[:, None], 0.0)

        max_score = tl.full((TOKENS * GROUP,), -1e30, tl.float32)  # finite, since a split may be empty
        total, acc = tl.zeros_like(max_score), tl.zeros((TOKENS * GROUP, D), tl.float32)
        page_count = tl.cdiv(position + count, PAGE)
        share = tl.cdiv(page_count, SPLITS)
        offsets = (within[:, None] * KV_HEADS + kv_head) * 2 * D + d
        for index in range(split * share, tl.minimum((split + 1) * share, page_count)):
            page, at = cache + tl.load(pages + index) * (PAGE * KV_HEADS * 2 * D), index * PAGE + within
            written = (at < position + count)[:, None]
            keys, values = tl.load(page + offsets, written, 0.0), tl.load(page + offsets + D, written, 0.0)
            scores = tl.dot(query, tl.trans(keys), input_precision="tf32x3") * D**-0.5
            scores = tl.where(at[None, :] <= (position + token)[:, None], scores, -float("inf"))
            new_max = tl.maximum(max_score, tl.max(scores, 1))
            rescale, probs = tl.exp(max_score - new_max), tl.exp(scores - new_max[:, None])
            max_score, total = new_max, total * rescale + tl.sum(probs, 1)
            acc = tl.dot(probs.to(values.dtype), values, acc * rescale[:, None], input_precision="tf32x3")

        total = tl.maximum(total, 1e-30)
        part = head * SPLITS + split
        tl.store(out + part[:, None] * D + d, acc / total[:, None], valid[:, None])
        if weights is not None:
            tl.store(weights + part, max_score + tl.log(total), valid)


@triton.jit
def merge_splits(parts, weights, out, SPLITS: tl.constexpr, D: tl.constexpr, USE_PDL: tl.constexpr):
    """Combine one head's splits, each weighted by its share of the softmax."""
    head, d = tl.program_id(0), tl.arange(0, D)
    part = head * SPLITS + tl.arange(0, SPLITS)
    _wait(USE_PDL)
    log_sums = tl.load(weights + part)
    shares = tl.exp(log_sums - tl.max(log_sums))
    acc = tl.sum(tl.load(parts + part[:, None] * D + d[None, :]) * shares[:, None], 0)
    tl.store(out + head * D + d, acc / tl.sum(shares))
