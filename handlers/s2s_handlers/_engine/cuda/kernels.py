"""The Triton kernels. `ops` launches them and documents their arguments.

With USE_PDL (programmatic dependent launch, on Hopper and later), a kernel starts while the previous one is
still running, and uses that time to prefetch weights. Until it calls `_wait`, it must not write anything, nor
read anything that the previous kernel writes.
"""

# mypy: ignore-errors
# ruff: noqa: RET505
# Triton gives annotations its own meaning. It also compiles the code after a `return`, so `else` is needed.

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def _wait(USE_PDL: tl.constexpr):
    if USE_PDL:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def _sine(x, EXACT: tl.constexpr):
    if EXACT or INTERPRETED:
        return tl.sin(x)
    else:
        return tl.inline_asm_elementwise("sin.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit(do_not_specialize=["rows", "steps"])
def matmul(
    x, weight, bias, residual, snake, out, snake_out,
    rows, steps, outputs, channels, tap_stride, x_stride, residual_stride, out_stride, snake_out_stride,
    x_step, epsilon,
    TAPS: tl.constexpr, NORM: tl.constexpr, ACTIVATION: tl.constexpr, RAGGED: tl.constexpr,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SPLIT: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    m = tl.program_id(1) * M + tl.arange(0, M)
    n = tl.program_id(0) * N + tl.arange(0, N)
    frame, step = m // steps, m % steps
    depth = TAPS * channels

    if M == 1:  # one row needs no tensor cores, and its first weights can be fetched before the wait
        k = tl.arange(0, K)[None, :]
        w_rows = weight + n[:, None] * depth + k
        x_rows = x + (frame * x_stride + step * x_step)[:, None] + k
        b = tl.load(w_rows, (n[:, None] < outputs) & (k < channels), 0.0)
        _wait(USE_PDL)
        a = tl.load(x_rows, k < channels, 0.0).to(tl.float32)
        products = a * b.to(tl.float32)
        squares = a * a
        for start in range(K, channels, K):
            inside = start + k < channels
            a = tl.load(x_rows + start, inside, 0.0).to(tl.float32)
            products += a * tl.load(w_rows + start, (n[:, None] < outputs) & inside, 0.0).to(tl.float32)
            squares += a * a
        y = tl.sum(products, 1)[None, :]
        sum_squares = tl.sum(squares, 1)
    else:
        _wait(USE_PDL)
        x_rows, x_mask = (x + frame * x_stride + step * x_step)[:, None], (m < rows)[:, None]
        w_rows, w_mask = (weight + n * depth)[None, :], (n < outputs)[None, :]
        if SPLIT > 1:  # a small tile cannot be divided among warps, so divide the inner dimension
            k = tl.arange(0, SPLIT)[:, None] * (K // SPLIT) + tl.arange(0, K // SPLIT)[None, :]
            x_k, w_k = k[:, None, :], k[:, :, None]
            y, gram = tl.zeros((SPLIT, M, N), tl.float32), tl.zeros((SPLIT, M, M), tl.float32)
        else:
            x_k, w_k = tl.arange(0, K)[None, :], tl.arange(0, K)[:, None]
            y, gram = tl.zeros((M, N), tl.float32), tl.zeros((M, M), tl.float32)
        blocks = tl.cdiv(channels, K)
        for index in range(TAPS * blocks):
            tap = index // blocks if TAPS > 1 else 0
            start = (index - tap * blocks) * K
            a_mask = x_mask & (start + x_k < channels) if RAGGED else x_mask
            b_mask = w_mask & (start + w_k < channels) if RAGGED else w_mask
            a = tl.load(x_rows + x_k + (tap * tap_stride + start), a_mask, 0.0)
            b = tl.load(w_rows + w_k + (tap * channels + start), b_mask, 0.0)
            y = tl.dot(a, b, y, input_precision="tf32x3")
            if NORM:  # summing the squares on tensor cores is cheaper than a second pass over x
                transposed = tl.permute(a, (0, 2, 1)) if SPLIT > 1 else tl.trans(a)
                gram = tl.dot(a, transposed, gram, input_precision="tf32x3")
        if NORM:
            sum_squares = tl.sum(tl.where(m[:, None] == m[None, :], gram, 0.0), 2 if SPLIT > 1 else 1)
            if SPLIT > 1:
                sum_squares = tl.sum(sum_squares, 0)
        if SPLIT > 1:
            y = tl.sum(y, 0)

    if NORM:
        y *= tl.rsqrt(sum_squares / channels + epsilon)[:, None]
    if bias is not None:
        y += tl.load(bias + n, n < outputs)[None, :]
    if ACTIVATION == "gelu":
        y *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476)
    if ACTIVATION == "swiglu":
        gate, up = tl.split(tl.reshape(y, (M, N // 2, 2)))
        y = gate * tl.sigmoid(gate) * up
        column, width = tl.program_id(0) * (N // 2) + tl.arange(0, N // 2), outputs // 2
    else:
        column, width = n, outputs
    place, mask = step[:, None] * width + column[None, :], (m < rows)[:, None] & (column < width)[None, :]
    if residual is not None:
        y += tl.load(residual + frame[:, None] * residual_stride + place, mask).to(tl.float32)
    if out is not None:
        tl.store(out + frame[:, None] * out_stride + place, y, mask)
    if snake is not None:
        rate, gain = tl.load(snake + n, n < outputs), tl.load(snake + outputs + n, n < outputs)
        wave = _sine(y * rate[None, :], x.dtype.element_ty == tl.float32)
        tl.store(snake_out + frame[:, None] * snake_out_stride + place, y + gain[None, :] * wave * wave, mask)


@triton.jit
def _cache_rows(pages, slot, positions, mask, SPAN: tl.constexpr, PAGE: tl.constexpr):
    if pages is None:
        return slot * SPAN + positions % SPAN
    else:
        page = tl.load(pages + slot * (SPAN // PAGE) + positions // PAGE, mask, 0, cache_modifier=".cg")
        return page * PAGE + positions % PAGE


@triton.jit
def _load_kv(cache, pages, slot, positions, end, SPAN, PAGE, KV_HEADS, D):
    valid = positions < end
    rows = _cache_rows(pages, slot, positions, valid, SPAN, PAGE)
    keys = cache + rows[:, None] * (2 * KV_HEADS * D) + tl.arange(0, D)[None, :]
    return (
        tl.load(keys, valid[:, None], 0.0, cache_modifier=".cg"),
        tl.load(keys + D, valid[:, None], 0.0, cache_modifier=".cg"),
    )


@triton.jit
def _rope_factors(norm_weights, angles, D: tl.constexpr):
    """RoPE's factors for each element and for its partner, with the QK-norm weights folded in."""
    d = tl.arange(0, D)
    cos, sin = tl.load(angles + d), tl.load(angles + D + d)
    if norm_weights is not None:
        cos, sin = cos * tl.load(norm_weights + d), sin * tl.load(norm_weights + (d ^ (D // 2)))
    return cos, sin


@triton.jit
def attention(
    qkv, q_norm, k_norm, rope, metadata, pages, cache, out, metadata_stride, epsilon,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, WINDOW: tl.constexpr,
    SPAN: tl.constexpr, PAGE: tl.constexpr, BLOCK: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """One query head of one row. Without `out`, it only stores the row's key and value."""
    head, row = tl.program_id(0), tl.program_id(1)
    kv_head, d = head // (HEADS // KV_HEADS), tl.arange(0, D)
    slot = tl.load(metadata + row * metadata_stride, cache_modifier=".cg")
    position = tl.load(metadata + row * metadata_stride + 1, cache_modifier=".cg").to(tl.int32)
    cache += kv_head * 2 * D
    own_row = cache + _cache_rows(pages, slot, position, True, SPAN, PAGE) * (2 * KV_HEADS * D) + d
    q_cos, q_sin = _rope_factors(q_norm, rope + position * 2 * D, D)
    k_cos, k_sin = _rope_factors(k_norm, rope + position * 2 * D, D)
    first, block = tl.maximum(position - WINDOW + 1, 0), tl.arange(0, BLOCK)
    if out is not None:
        keys, values = _load_kv(cache, pages, slot, first + block, position, SPAN, PAGE, KV_HEADS, D)
    _wait(USE_PDL)

    qkv += row * (HEADS + 2 * KV_HEADS) * D
    q_at, k_at, partner = qkv + head * D, qkv + (HEADS + kv_head) * D, d ^ (D // 2)
    q, q_partner = tl.load(q_at + d).to(tl.float32), tl.load(q_at + partner).to(tl.float32)
    k, k_partner = tl.load(k_at + d).to(tl.float32), tl.load(k_at + partner).to(tl.float32)
    value = tl.load(k_at + KV_HEADS * D + d)
    query, key = (q * q_cos + q_partner * q_sin) * D**-0.5, k * k_cos + k_partner * k_sin
    if q_norm is not None:
        query *= tl.rsqrt(tl.sum(q * q) / D + epsilon)
        key *= tl.rsqrt(tl.sum(k * k) / D + epsilon)
    key = key.to(value.dtype)
    if head % (HEADS // KV_HEADS) == 0:
        tl.store(own_row, key)
        tl.store(own_row + D, value)

    if out is not None:
        # Each lane keeps its own online softmax, so that the loop needs no barrier.
        max_score = tl.zeros((BLOCK,), tl.float32) + tl.sum(query * key.to(tl.float32))
        total = tl.where(block == 0, 1.0, 0.0)
        acc = total[:, None] * value.to(tl.float32)[None, :]
        for start in range(first, position, BLOCK):
            scores = tl.sum(keys.to(tl.float32) * query[None, :], 1)
            scores = tl.where(start + block < position, scores, -float("inf"))
            new_max = tl.maximum(max_score, scores)
            rescale, weights = tl.exp(max_score - new_max), tl.exp(scores - new_max)
            max_score, total = new_max, total * rescale + weights
            acc = acc * rescale[:, None] + weights[:, None] * values.to(tl.float32)
            keys, values = _load_kv(
                cache, pages, slot, start + BLOCK + block, position, SPAN, PAGE, KV_HEADS, D
            )
        rescale = tl.exp(max_score - tl.max(max_score))
        tl.store(
            out + (row * HEADS + head) * D + d, tl.sum(acc * rescale[:, None], 0) / tl.sum(total * rescale)
        )


@triton.jit
def _keep_top(probs, weights, target):
    """Keep the most likely codes until their weights sum to `target`, and set the rest to zero.

    The threshold is found by binary search on the floats' bits, which avoids a sort.
    """
    bits = probs.to(tl.int32, bitcast=True)
    low, high = tl.full((), 0, tl.int32), tl.full((), 0x3F800001, tl.int32)  # 0, and just over 1
    while high - low > 1:
        middle = (low + high) >> 1
        reached = tl.sum(tl.where(bits >= middle, weights, 0.0))
        low = tl.where(reached >= target, middle, low)
        high = tl.where(reached == target, middle + 1, tl.where(reached < target, middle, high))
    return tl.where(bits >= low, probs, 0.0)


@triton.jit(do_not_specialize=["index"])
def sample(
    logits, settings, seen, codes, table, out, index, logits_stride, settings_stride, out_stride,
    SIZE: tl.constexpr, END: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, WIDTH_BLOCK: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """Sample code `index` of one row (-1 if its logits are not finite), and look up its embedding."""
    row, ids = tl.program_id(0), tl.arange(0, BLOCK)
    settings += row * settings_stride
    sampling = settings + (4 if seen is not None else 7)
    _wait(USE_PDL)
    temperature, top_k, top_p = tl.load(sampling), tl.load(sampling + 1), tl.load(sampling + 2)
    uniform = tl.load(settings + 10 + index)
    scores = tl.load(logits + row * logits_stride + ids, ids < SIZE, -float("inf"))
    if seen is not None:
        seen += tl.load(settings).to(tl.int32) * BLOCK + ids
        num_generated, may_end, penalty = tl.load(settings + 1), tl.load(settings + 2), tl.load(settings + 3)
        was_seen = tl.where(num_generated > 0, tl.load(seen), 0) != 0
        scores = tl.where(was_seen, tl.where(scores < 0, scores * penalty, scores / penalty), scores)
        scores = tl.where((ids < 2048) | (ids == tl.where(may_end > 0, END, 0)), scores, -float("inf"))
    max_score, code = tl.max(tl.where(scores == scores, scores, float("inf")), 0, return_indices=True)
    finite = tl.abs(max_score) < float("inf")

    if (temperature > 0) & finite:
        probs = tl.exp((scores - max_score) / temperature)
        if top_k > 0:
            probs = _keep_top(probs, 1.0, top_k)
        if top_p < 1:
            probs = _keep_top(probs, probs, top_p * tl.sum(probs))
        passed = (tl.cumsum(probs, 0) > uniform * tl.sum(probs)) & (probs > 0)
        sampled = tl.min(tl.where(passed, ids, BLOCK))
        code = tl.where(sampled < BLOCK, sampled, code)  # rounding can leave the last sum just short
    code = tl.where(uniform < 0, (-1 - uniform).to(tl.int32), code)

    tl.store(codes + row * 16 + index, tl.where(finite, code, -1))
    if seen is not None:
        tl.store(seen, was_seen | (ids == code))
    column = tl.arange(0, WIDTH_BLOCK)
    tl.store(
        out + row * out_stride + column,
        tl.load(table + code * WIDTH + column, column < WIDTH),
        column < WIDTH,
    )


@triton.jit
def embed(
    table, starts, ids, sampled, out, ids_stride, out_stride,
    COUNT: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    row, column = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    _wait(USE_PDL)
    total = tl.zeros((BLOCK,), tl.float32)
    for index in tl.static_range(COUNT):
        entry = tl.load(ids + row * ids_stride + index)
        entry = tl.where(entry < -1, tl.load(sampled + (-2 - entry), entry < -1, 0), entry)
        vector = table + (tl.load(starts + index) + entry) * WIDTH
        total += tl.load(vector + column, column < tl.where(entry < 0, 0, WIDTH), 0.0).to(tl.float32)
    tl.store(out + row * out_stride + column, total, column < WIDTH)


@triton.jit
def update_conv_state(
    x, state, metadata, metadata_stride, past, body, BLOCK: tl.constexpr, USE_PDL: tl.constexpr
):
    """Either fill the `past` values before one frame's `body`, or save those that the next step needs."""
    at, frame, saving = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1), tl.program_id(2)
    _wait(USE_PDL)
    metadata += frame * metadata_stride
    position, offset = tl.load(metadata + 1), tl.load(metadata + 2).to(tl.int32)
    source, target = tl.load(metadata + 3), tl.load(metadata + 4)
    if (saving == 0) | (target >= 0):
        since = (offset + saving) * body + at - past  # counted from the stream's first value in this batch
        recent, wanted = since >= 0, at < past
        here = tl.load(
            x + (frame - offset + since // body) * (past + body) + past + since % body, wanted & recent
        )
        saved = tl.load(state + source * past + past + since, wanted & ~recent)
        saved = tl.where(position > offset, saved, 0.0)
        if saving:
            tl.store(state + target * past + at, tl.where(recent, here, saved), wanted)
        else:
            tl.store(x + frame * (past + body) + at, tl.where(recent, here, saved), wanted)
