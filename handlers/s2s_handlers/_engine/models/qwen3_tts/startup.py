"""Chooses a backend, sizes it to the GPU, and checks the fast one before it is used."""

import logging
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.common.device import has_fast_path, open_device, try_fast_path
from s2s_handlers._engine.common.memory import release_memory

from .backend import MAX_CONTEXT, Backend, Limits
from .messages import Setup
from .network.load import load_codec, load_talker
from .plain import PlainBackend
from .profiles import Profile

if TYPE_CHECKING:
    from .fast.backend import FastBackend
    from .fast.check import CheckResult

log = logging.getLogger(__name__)
CONTEXT_BYTES = 700e6  # for the CUDA context and the graphs, which torch does not count
# Beside an LLM, which needs far more memory per call, only the larger of these counts as free.
SHARE_BESIDE_LLM, BYTES_BESIDE_LLM = 0.3, 1e9
TYPICAL_PAGES = 4  # per stream, for 20 s of speech. Longer streams use what shorter ones leave.


def open_backend(setup: Setup) -> tuple[Backend, str, bool]:
    """The backend, a description of it, and whether it is the fast one."""
    device = open_device(setup.device)
    if device.type != "cuda":
        return _open_plain(setup, device, setup.dtype or "float32")
    torch.backends.cudnn.allow_tf32 = False  # the safe path's codec is meant to be float32
    if setup.profile.memory_gb and not torch.cuda.memory_reserved():  # else other models would be capped too
        share = (setup.profile.memory_gb * 1e9 - CONTEXT_BYTES) / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(1.0, max(0.0, share)))
    if not has_fast_path("Qwen3-TTS", device):
        return _open_plain(setup, device, "float32")
    opener = open_best if setup.profile.kernels == "fast" else _open_plain
    return opener(setup, device, setup.dtype or "bfloat16")


def open_best(setup: Setup, device: torch.device, dtype: str) -> tuple[Backend, str, bool]:
    if not (opened := try_fast_path("Qwen3-TTS", partial(open_fast, setup, device, getattr(torch, dtype)))):
        return _open_plain(setup, device, dtype)
    backend, found = opened
    backend.limits = replace(
        backend.limits, streams=min(backend.limits.streams, backend.max_realtime_streams())
    )
    accuracy = f"logits within {found.logit_error:.1%} and audio within {found.snr_db:.0f} dB"
    return backend, f"CUDA graphs in {dtype} ({accuracy} of the plain network)", True


def _open_plain(setup: Setup, device: torch.device, dtype: str) -> tuple[Backend, str, bool]:
    talker, profile = load_talker(setup.folder, device, getattr(torch, dtype)), setup.profile
    if setup.int8:
        from .network.int8 import quantize

        quantize(talker)
        dtype = "int8"
    streams, pages = min(profile.max_streams, 16), MAX_CONTEXT // PAGE_SIZE
    limits = Limits(streams, profile.batch_rows, min(profile.batch_frames, 16), pages)
    backend = PlainBackend(talker, load_codec(setup.folder, device), limits)
    return backend, f"the plain network in {dtype} on {device}", False


def open_fast(setup: Setup, device: torch.device, dtype: torch.dtype) -> tuple["FastBackend", "CheckResult"]:
    from .fast import check

    # Run the plain network first and then free it, because a small GPU cannot hold both.
    logits = check.plain_logits(load_talker(setup.folder, device, dtype))
    samples = check.plain_samples(load_codec(setup.folder))
    codec_dtype = dtype if dtype == torch.float32 else getattr(torch, setup.profile.codec_dtype)
    while True:
        release_memory()
        backend = build_fast(setup, device, dtype, codec_dtype)
        try:
            found = check.check(backend, logits, samples)
        except check.CodecMismatch as error:
            if codec_dtype == torch.float32:
                raise
            log.warning("Qwen3-TTS is moving its codec to float32, as in float16 %s", str(error))
            codec_dtype = torch.float32
            del backend
        else:
            return backend, found


def build_fast(
    setup: Setup, device: torch.device, dtype: torch.dtype, codec_dtype: torch.dtype
) -> "FastBackend":
    from s2s_handlers._engine.cuda.ops import GPU
    from s2s_handlers._engine.cuda.stack import WeightConverter
    from s2s_handlers._engine.cuda.step import capture_steps, compile_steps

    from .fast.backend import FastBackend
    from .fast.codec import FastCodec
    from .fast.talker import FastTalker

    gpu, profile, others = GPU.of(device), setup.profile, torch.cuda.memory_reserved()
    talker = FastTalker(
        WeightConverter(gpu, dtype), load_talker(setup.folder, "cpu", dtype), profile.max_streams
    )
    codec = FastCodec(WeightConverter(gpu, codec_dtype), load_codec(setup.folder))
    release_memory()
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else 1e8
    if profile.memory_gb:
        free = min(free, profile.memory_gb * 1e9 - CONTEXT_BYTES - (torch.cuda.memory_reserved() - others))
    if setup.frugal:
        free = min(free, max(SHARE_BESIDE_LLM * free, BYTES_BESIDE_LLM))
    limits = fit_limits(profile, free, PAGE_SIZE * talker.stack.row_bytes, codec.slot_bytes, gpu.sm_count)
    backend = FastBackend(gpu, talker, codec, limits)
    if device.type == "cuda":
        log.info("Compiling Qwen3-TTS kernels; the first time, this can take a minute")
        compile_steps(gpu, backend.steps)
        capture_steps(backend.steps)
    return backend


def fit_limits(profile: Profile, free: float, page_bytes: int, slot_bytes: int, sm_count: int) -> Limits:
    """Take at most half of the free memory; the rest is for the graphs and for the GPU's other models."""
    streams = min(profile.max_streams, int(free / 2 // (slot_bytes + TYPICAL_PAGES * page_bytes)))
    if streams < 1:
        raise MemoryError(f"only {free / 1e6:.0f} MB of the GPU's memory is left after the weights")
    affordable = int((free / 2 - streams * slot_bytes) // page_bytes)
    pages = min(affordable, max(streams * TYPICAL_PAGES, 160))  # 160 hold the published limit of 8192 frames
    # A new stream waits for the running step, so a smaller GPU gets smaller codec batches.
    frames = min(profile.batch_frames, max(8, sm_count // 2))
    return Limits(streams, min(profile.batch_rows, max(32, 4 * streams)), frames, pages)
