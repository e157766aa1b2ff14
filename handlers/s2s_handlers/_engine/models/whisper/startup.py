"""Chooses Whisper's backend, and checks the fast one on the loaded weights before it is used."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from s2s_handlers._engine.common.device import check_logits, has_fast_path, open_device, try_fast_path
from s2s_handlers._engine.messages import Ready
from s2s_handlers._engine.runner import Runner

from .messages import Floats, Setup
from .network import Network
from .plain import PlainBackend
from .runner import MAX_BATCH, MAX_STREAMS, Backend, DecoderInput, WhisperRunner

FREE_SHARE = 0.02  # of the GPU's free memory, for slots. A clip holds one for only a few milliseconds.
MIN_SLOTS, MAX_SLOTS = 2, 16


def open_runner(setup: Setup, frugal: bool) -> tuple[Runner, Ready]:
    device = open_device(setup.device)
    name = setup.dtype or ("float16" if device.type == "cuda" else "float32")
    network = Network(setup, device, getattr(torch, name))
    opened = (
        try_fast_path("Whisper", partial(open_fast, network)) if has_fast_path("Whisper", device) else None
    )
    if opened:
        backend, error = opened
        description = f"CUDA graphs in {name} (logits within {error:.1%} of the plain network)"
    else:
        backend, description = PlainBackend(network), f"the plain network in {name} on {device}"
    ready = Ready(description, bool(opened), MAX_STREAMS, network.config.max_target_positions)
    return WhisperRunner(backend, setup.rules.end), ready


def open_fast(network: Network) -> tuple[Backend, float]:
    """The backend, and the largest error that the check found. Raises FastPathMismatch."""
    from s2s_handlers._engine.cuda.ops import GPU

    from .fast import DECODE_SIZES, FastBackend

    backend = FastBackend(GPU.of(network.device), network, count_slots(network))
    expected = forced_logits(PlainBackend(network), MAX_BATCH, MAX_BATCH)
    errors = []
    for size in DECODE_SIZES:
        count = max(4, size)
        errors.append(
            check_logits(forced_logits(backend, count, size), expected[:count], f"a batch of {size}")
        )
    return backend, max(errors)


def count_slots(network: Network) -> int:
    if network.device.type != "cuda":
        return MIN_SLOTS
    config = network.config
    rows = config.max_source_positions + config.max_target_positions
    slot_bytes = rows * config.decoder_layers * 2 * config.d_model * network.dtype.itemsize
    return int(np.clip(FREE_SHARE * torch.cuda.mem_get_info()[0] // slot_bytes, MIN_SLOTS, MAX_SLOTS))


def forced_logits(backend: Backend, count: int, batch: int) -> Tensor:
    """The logits after each of `count` fixed tokens, decoded `batch` at a time, for a fixed sound."""
    slot = backend.slots - 1
    found: list[Floats] = []
    seconds = np.arange(32_000, dtype=np.float32) / 16_000
    noise = np.random.default_rng(0).normal(0, 0.01, len(seconds))
    backend.encode(slot, (0.3 * np.sin(2000 * seconds**2) + noise).astype(np.float32))
    inputs = [DecoderInput(slot, position, 100 + 7 * position, False) for position in range(count)]
    for start in range(0, count, batch):
        backend.decode(inputs[start : start + batch])
        found += map(backend.logits, range(batch))
    return torch.tensor(np.stack(found))
