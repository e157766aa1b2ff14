"""The plain network behind the engine: the CPU path, and the safe path on a GPU."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from s2s_handlers._engine.common.transformer import Cache

from .backend import Limits
from .messages import Samples
from .network.codec import Codec, CodecState
from .network.config import FRAME_CODES, FRAME_SAMPLES
from .network.prompt import Codes
from .network.sampling import MIN_FRAMES, draw, restrict
from .network.talker import Talker
from .sequence import Row, Shares


@dataclass
class Slot:
    seen: Tensor
    codec: CodecState
    cache: Cache = field(default_factory=Cache)
    hidden: Tensor = field(init=False)
    logits: Tensor = field(init=False)


class PlainBackend:
    def __init__(self, talker: Talker, codec: Codec, limits: Limits) -> None:
        self.config, self.limits = talker.config, limits
        self._talker, self._codec = talker, codec
        self._device = talker.model.norm.weight.device
        self._slots: dict[int, Slot] = {}
        self._primed = lru_cache(8)(self._prime)

    def open(self, row: Row) -> int:
        seen = torch.zeros(self.config.codec_vocabulary, dtype=torch.bool, device=self._device)
        self._slots[row.slot] = Slot(seen, self._primed(tuple(map(tuple, row.frames))).copy())
        return row.first

    def _prime(self, reference: tuple[tuple[int, ...], ...]) -> CodecState:
        state, size = CodecState(), self.limits.batch_frames
        for start in range(0, len(reference), size):
            self._codec.decode(torch.tensor([reference[start : start + size]], device=self._device), [state])
        return state

    def talk(self, shares: Shares) -> None:
        for count, rows in _by_count(shares).items():
            slots = [self._slots[row.slot] for row in rows]
            inputs = torch.tensor(
                [row.inputs[row.fed : row.fed + count] for row in rows], device=self._device
            )
            x = self._talker.embed_text(inputs[..., 0]) + self._talker.embed_frames(inputs[..., 1:])
            for row, slot, vectors in zip(rows, slots, x, strict=True):
                prompt = row.request.prompt
                if prompt.speaker is not None and 0 <= prompt.speaker_row - row.fed < count:
                    vectors[prompt.speaker_row - row.fed] += torch.tensor(prompt.speaker).to(x)
                if row.fed == 0:
                    slot.cache = Cache()
            states = self._talker(x, [slot.cache for slot in slots])
            for slot, hidden, logits in zip(slots, *states, strict=True):
                slot.hidden, slot.logits = hidden, logits

    def predict(self, rows: list[Row]) -> Codes:
        slots = [self._slots[row.slot] for row in rows]
        chances = [row.chance.random(FRAME_CODES, np.float32).tolist() for row in rows]
        finite = torch.ones(len(rows), dtype=torch.bool, device=self._device)

        def pick(index: int, logits: Tensor) -> Tensor:
            finite.logical_and_(logits.isfinite().all(-1))
            codes = []
            for row, slot, chance, scores in zip(
                rows, slots, chances, logits.nan_to_num(0, 0, 0), strict=True
            ):
                how = row.request.sampling
                settings = how.predictor_temperature, how.predictor_top_k, how.predictor_top_p
                if index == 0:
                    may_end = row.may_end and row.made >= MIN_FRAMES
                    scores = restrict(scores, slot.seen, how.repetition_penalty, row.ids.end, may_end)
                    settings = how.temperature, how.top_k, how.top_p
                codes.append(draw(scores, *settings, chance[index]))
            return torch.stack(codes)

        first = pick(0, torch.stack([slot.logits for slot in slots]))
        for slot, code in zip(slots, first, strict=True):
            slot.seen[code] = True
        frames = self._talker.predict(torch.stack([slot.hidden for slot in slots]), first, pick)
        return frames.masked_fill(~finite[:, None], -1).cpu().numpy()

    def render(self, shares: Shares) -> Samples:
        samples: dict[Row, Samples] = {}
        for count, rows in _by_count(shares).items():
            codes = [row.frames[row.rendered : row.rendered + count] for row in rows]
            states = [self._slots[row.slot].codec for row in rows]
            audio = self._codec.decode(torch.tensor(codes, device=self._device), states)
            samples.update(zip(rows, audio.cpu().numpy(), strict=True))
        return np.concatenate([samples[row] for row, _ in shares]).reshape(-1, FRAME_SAMPLES)


def _by_count(shares: Shares) -> dict[int, list[Row]]:
    """The plain network batches only rows that advance equally far."""
    groups = defaultdict(list)
    for row, count in shares:
        groups[count].append(row)
    return groups
