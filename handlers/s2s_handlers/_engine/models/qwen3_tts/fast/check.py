"""Compares the fast path with the plain network, on the loaded weights and through every graph."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from s2s_handlers._engine.common.device import MAX_LOGIT_ERROR, Disagreement, logit_errors
from s2s_handlers._engine.common.transformer import Cache

from ..messages import Request
from ..network.codec import Codec, CodecState
from ..network.config import CODEBOOK_SIZE, FRAME_CODES, ModelConfig
from ..network.prompt import NO_CODE, Codes, Prompt, lone_code
from ..network.sampling import draw
from ..network.talker import Talker
from ..scheduler import share
from ..sequence import DRAWING, Row
from .backend import FastBackend

MIN_SNR_DB = 35
FRAMES = np.random.default_rng(0).integers(CODEBOOK_SIZE, size=(8, FRAME_CODES))


class CodecDisagreement(Disagreement):
    pass


@dataclass(frozen=True)
class Findings:
    logit_error: float
    snr_db: float


def _hello(config: ModelConfig) -> Prompt:
    ids = config.ids
    text = [151644, 77091, 198, *[ids.text_pad] * 3, ids.text_start, 9707]  # the assistant says "Hello"
    codes = [*[NO_CODE] * 3, ids.no_think, ids.think_open, ids.think_close, ids.pad, ids.start]
    rows = [[token, *lone_code(code)] for token, code in zip(text, codes, strict=True)]
    return Prompt(rows, (), len(rows) - 1)


def plain_logits(talker: Talker, prompt: Prompt | None = None, frames: Codes = FRAMES[:2]) -> Tensor:
    """[frames, 16, 2048], with the codes forced. The prompt has no text queued."""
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
    """The same for each of `count` equal rows."""
    rows, found, pages = _rows(backend, count, prompt), [], iter(range(backend.limits.pages))
    for frame in frames:
        while shares := share(rows, Row.to_feed, backend.limits.batch_rows):
            for row, fed in shares:
                row.pages += [next(pages) for _ in range(row.pages_short(fed))]
            backend.talk(shares)
            for row, fed in shares:
                row.fed += fed
        settings = backend.talker.settings(rows)
        settings[:, -FRAME_CODES:] = -1 - frame
        backend.predictor(settings)
        found.append(backend.talker.logits[:, :count, :CODEBOOK_SIZE].to("cpu", copy=True).transpose(0, 1))
        for row in rows:
            row.frames.append(frame.tolist())
            row.read = row.made
            row.queue_input()
    return torch.stack(found, 1)


def plain_samples(codec: Codec, frames: Codes = FRAMES) -> Tensor:
    return codec.decode(torch.tensor(frames[None]), [CodecState()]).view(len(frames), -1)


def fast_samples(backend: FastBackend, count: int, chunk: int, frames: Codes) -> Tensor:
    """[count, frames, 1920] for equal rows that are rendered together, `chunk` frames at a time."""
    rows, parts = _rows(backend, count), []
    for start in range(0, len(frames), chunk):
        for row in rows:
            row.frames, row.rendered = frames.tolist(), start
        samples = backend.render([(row, min(chunk, len(frames) - start)) for row in rows])
        parts.append(torch.tensor(samples).unflatten(0, (count, -1)))
    return torch.cat(parts, 1)


def _rows(backend: FastBackend, count: int, prompt: Prompt | None = None) -> list[Row]:
    request, ids = Request(prompt or _hello(backend.config), seed=0), backend.config.ids
    rows = [Row(slot, slot, request, ids, [1], backend.limits.context) for slot in range(count)]
    for row in rows:
        backend.open(row)
    return rows


def logit_error(found: Tensor, expected: Tensor) -> float:
    """Of the worst row of logits."""
    return logit_errors(found, expected).max().item()


def snr_db(found: Tensor, expected: Tensor) -> float:
    return 10 * torch.log10(expected.square().mean() / (found - expected).square().mean()).item()


def check(backend: FastBackend, logits: Tensor, samples: Tensor) -> Findings:
    """Raises Disagreement. The comparisons are written so that NaN fails them."""
    found = Findings(check_talker(backend, logits), check_codec(backend, samples))
    drawn = backend.predict_ahead(*_rows(backend, 1))
    ahead = fast_samples(backend, 1, 1, np.array([DRAWING]))
    if not snr_db(ahead, fast_samples(backend, 1, 1, drawn())) >= MIN_SNR_DB:
        raise Disagreement("a step that is run ahead does not get the codes that were drawn")
    return found


def check_talker(backend: FastBackend, logits: Tensor) -> float:
    errors = []
    for size in backend.predictor.sizes:
        errors.append(logit_error(fast_logits(backend, size), logits))
        if not errors[-1] <= MAX_LOGIT_ERROR:
            raise Disagreement(f"its logits are off by {errors[-1]:.0%} in a batch of {size}")

    (row,) = _rows(backend, 1)
    settings = backend.talker.settings([row])
    how, codes = row.request.sampling, backend.predictor(settings)[0]
    scores, chances = backend.talker.logits[:, 0, :CODEBOOK_SIZE].cpu(), settings[0, -FRAME_CODES:]
    if draw(scores, how.temperature, how.top_k, how.top_p, torch.tensor(chances)).tolist() != codes.tolist():
        raise Disagreement("it draws other codes from the same logits")
    return max(errors)


def check_codec(backend: FastBackend, samples: Tensor) -> float:
    ratios = []
    for size in backend.renderer.sizes:
        count = min(backend.limits.streams, -(-2 * size // len(FRAMES)))
        chunk = min(size // count, len(FRAMES) // 2)  # two of them: the second needs the first one's state
        ratios.append(snr_db(fast_samples(backend, count, chunk, FRAMES[: 2 * chunk]), samples[: 2 * chunk]))
        if not ratios[-1] >= MIN_SNR_DB:
            raise CodecDisagreement(f"its codec is within only {ratios[-1]:.0f} dB in a batch of {size}")
    return min(ratios)
