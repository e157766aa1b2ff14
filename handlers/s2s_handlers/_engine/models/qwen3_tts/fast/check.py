"""Compares the fast path with the plain network, on the loaded weights and through every graph."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from s2s_handlers._engine.common.device import MAX_LOGIT_ERROR, FastPathMismatch, logit_errors
from s2s_handlers._engine.common.transformer import Cache

from ..messages import Request
from ..network.codec import Codec, CodecState
from ..network.config import CODEBOOK_SIZE, FRAME_CODES, ModelConfig
from ..network.prompt import NO_CODE, Codes, Prompt, single_code_frame
from ..network.sampling import sample
from ..network.talker import Talker
from ..scheduler import fill_batch
from ..sequence import PENDING_FRAME, SpeechSequence
from .backend import FastBackend

MIN_SNR_DB = 35
FRAMES = np.random.default_rng(0).integers(CODEBOOK_SIZE, size=(8, FRAME_CODES))


class CodecMismatch(FastPathMismatch):
    pass


@dataclass(frozen=True)
class CheckResult:
    logit_error: float
    snr_db: float


def _hello(config: ModelConfig) -> Prompt:
    ids = config.ids
    text = [151644, 77091, 198, *[ids.text_pad] * 3, ids.text_start, 9707]  # the assistant says "Hello"
    codes = [*[NO_CODE] * 3, ids.no_think, ids.think_open, ids.think_close, ids.pad, ids.start]
    rows = [[token, *single_code_frame(code)] for token, code in zip(text, codes, strict=True)]
    return Prompt(rows, (), len(rows) - 1)


def plain_logits(talker: Talker, prompt: Prompt | None = None, frames: Codes = FRAMES[:2]) -> Tensor:
    """[frames, 16, 2048], with the codes teacher-forced. The prompt must have no queued text."""
    cache, found = Cache(), []
    x = talker.embed_prompt(prompt or _hello(talker.config))
    for frame in torch.tensor(frames, device=x.device):

        def pick(index: int, logits: Tensor, frame: Tensor = frame) -> Tensor:
            found.append(logits[0, :CODEBOOK_SIZE])
            return frame[index, None]

        hidden, logits = talker(x[None], [cache])
        talker.predict(hidden, pick(0, logits), pick)
        x = talker.embed_frames(frame[None]) + talker.embed_text(torch.tensor([talker.config.ids.text_pad]))
    return torch.stack(found).float().unflatten(0, frames.shape).cpu()


def fast_logits(
    backend: FastBackend, count: int, prompt: Prompt | None = None, frames: Codes = FRAMES[:2]
) -> Tensor:
    """Like `plain_logits`, for each of `count` identical sequences in one batch."""
    sequences, found, pages = _open_sequences(backend, count, prompt), [], iter(range(backend.limits.pages))
    for frame in frames:
        while batch := fill_batch(sequences, SpeechSequence.talker_inputs_ready, backend.limits.batch_rows):
            for seq, length in batch:
                seq.pages += [next(pages) for _ in range(seq.extra_pages_needed(length))]
            backend.run_talker(batch)
            for seq, length in batch:
                seq.num_computed += length
        settings = backend.talker.settings(sequences)
        settings[:, -FRAME_CODES:] = -1 - frame
        backend.code_predictor(settings)
        found.append(backend.talker.logits[:, :count, :CODEBOOK_SIZE].to("cpu", copy=True).transpose(0, 1))
        for seq in sequences:
            seq.frames.append(frame.tolist())
            seq.num_read = seq.num_generated
            seq.queue_input()
    return torch.stack(found, 1)


def plain_samples(codec: Codec, frames: Codes = FRAMES) -> Tensor:
    return codec.decode(torch.tensor(frames[None]), [CodecState()]).view(len(frames), -1)


def fast_samples(backend: FastBackend, count: int, chunk: int, frames: Codes) -> Tensor:
    """[count, frames, 1920] for identical sequences that are decoded together, `chunk` frames at a time."""
    sequences, parts = _open_sequences(backend, count), []
    for start in range(0, len(frames), chunk):
        for seq in sequences:
            seq.frames, seq.num_decoded = frames.tolist(), start
        samples = backend.run_codec([(seq, min(chunk, len(frames) - start)) for seq in sequences])
        parts.append(torch.tensor(samples).unflatten(0, (count, -1)))
    return torch.cat(parts, 1)


def _open_sequences(backend: FastBackend, count: int, prompt: Prompt | None = None) -> list[SpeechSequence]:
    request, ids = Request(prompt or _hello(backend.config), seed=0), backend.config.ids
    sequences = [
        SpeechSequence(slot, slot, request, ids, [1], backend.limits.context) for slot in range(count)
    ]
    for seq in sequences:
        backend.open(seq)
    return sequences


def logit_error(found: Tensor, expected: Tensor) -> float:
    """The error of the worst row of logits."""
    return logit_errors(found, expected).max().item()


def snr_db(found: Tensor, expected: Tensor) -> float:
    return 10 * torch.log10(expected.square().mean() / (found - expected).square().mean()).item()


def check(backend: FastBackend, logits: Tensor, samples: Tensor) -> CheckResult:
    """Raises FastPathMismatch. The comparisons are written so that NaN fails them."""
    found = CheckResult(check_talker(backend, logits), check_codec(backend, samples))
    wait = backend.start_code_predictor(*_open_sequences(backend, 1))
    ahead = fast_samples(backend, 1, 1, np.array([PENDING_FRAME]))
    if not snr_db(ahead, fast_samples(backend, 1, 1, wait())) >= MIN_SNR_DB:
        raise FastPathMismatch("a step that is run ahead does not get the codes that were sampled")
    return found


def check_talker(backend: FastBackend, logits: Tensor) -> float:
    errors = []
    for size in backend.code_predictor.sizes:
        errors.append(logit_error(fast_logits(backend, size), logits))
        if not errors[-1] <= MAX_LOGIT_ERROR:
            raise FastPathMismatch(f"its logits are off by {errors[-1]:.0%} in a batch of {size}")

    (seq,) = _open_sequences(backend, 1)
    settings = backend.talker.settings([seq])
    sampling, codes = seq.request.sampling, backend.code_predictor(settings)[0]
    scores, uniforms = backend.talker.logits[:, 0, :CODEBOOK_SIZE].cpu(), settings[0, -FRAME_CODES:]
    if (
        sample(scores, sampling.temperature, sampling.top_k, sampling.top_p, torch.tensor(uniforms)).tolist()
        != codes.tolist()
    ):
        raise FastPathMismatch("it samples different codes from the same logits")
    return max(errors)


def check_codec(backend: FastBackend, samples: Tensor) -> float:
    ratios = []
    for size in backend.codec_step.sizes:
        count = min(backend.limits.streams, -(-2 * size // len(FRAMES)))
        chunk = min(size // count, len(FRAMES) // 2)  # two chunks, to check the state between them
        ratios.append(snr_db(fast_samples(backend, count, chunk, FRAMES[: 2 * chunk]), samples[: 2 * chunk]))
        if not ratios[-1] >= MIN_SNR_DB:
            raise CodecMismatch(f"its codec is within only {ratios[-1]:.0f} dB in a batch of {size}")
    return min(ratios)
