"""The backend that runs the plain network: used on the CPU, and as the fallback on a GPU."""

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
from .network.sampling import MIN_FRAMES, apply_first_code_rules, sample
from .network.talker import Talker
from .sequence import Batch, SpeechSequence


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
        self._reference_state = lru_cache(8)(self._decode_reference)

    def open(self, seq: SpeechSequence) -> int:
        seen = torch.zeros(self.config.codec_vocabulary, dtype=torch.bool, device=self._device)
        self._slots[seq.slot] = Slot(seen, self._reference_state(tuple(map(tuple, seq.frames))).copy())
        return seq.num_reference

    def _decode_reference(self, reference: tuple[tuple[int, ...], ...]) -> CodecState:
        state, size = CodecState(), self.limits.batch_frames
        for start in range(0, len(reference), size):
            self._codec.decode(torch.tensor([reference[start : start + size]], device=self._device), [state])
        return state

    def run_talker(self, batch: Batch) -> None:
        for count, sequences in _by_count(batch).items():
            slots = [self._slots[seq.slot] for seq in sequences]
            inputs = torch.tensor(
                [seq.inputs[seq.num_computed : seq.num_computed + count] for seq in sequences],
                device=self._device,
            )
            x = self._talker.embed_text(inputs[..., 0]) + self._talker.embed_frames(inputs[..., 1:])
            for seq, slot, vectors in zip(sequences, slots, x, strict=True):
                prompt = seq.request.prompt
                if prompt.speaker is not None and 0 <= prompt.speaker_row - seq.num_computed < count:
                    vectors[prompt.speaker_row - seq.num_computed] += torch.tensor(prompt.speaker).to(x)
                if seq.num_computed == 0:
                    slot.cache = Cache()
            states = self._talker(x, [slot.cache for slot in slots])
            for slot, hidden, logits in zip(slots, *states, strict=True):
                slot.hidden, slot.logits = hidden, logits

    def run_code_predictor(self, sequences: list[SpeechSequence]) -> Codes:
        slots = [self._slots[seq.slot] for seq in sequences]
        uniforms = [seq.rng.random(FRAME_CODES, np.float32).tolist() for seq in sequences]
        finite = torch.ones(len(sequences), dtype=torch.bool, device=self._device)

        def pick(index: int, logits: Tensor) -> Tensor:
            finite.logical_and_(logits.isfinite().all(-1))
            codes = []
            for seq, slot, uniform, scores in zip(
                sequences, slots, uniforms, logits.nan_to_num(0, 0, 0), strict=True
            ):
                sampling = seq.request.sampling
                settings = sampling.predictor_temperature, sampling.predictor_top_k, sampling.predictor_top_p
                if index == 0:
                    may_end = seq.may_end and seq.num_generated >= MIN_FRAMES
                    scores = apply_first_code_rules(
                        scores, slot.seen, sampling.repetition_penalty, seq.ids.end, may_end
                    )
                    settings = sampling.temperature, sampling.top_k, sampling.top_p
                codes.append(sample(scores, *settings, uniform[index]))
            return torch.stack(codes)

        first = pick(0, torch.stack([slot.logits for slot in slots]))
        for slot, code in zip(slots, first, strict=True):
            slot.seen[code] = True
        frames = self._talker.predict(torch.stack([slot.hidden for slot in slots]), first, pick)
        return frames.masked_fill(~finite[:, None], -1).cpu().numpy()

    def run_codec(self, batch: Batch) -> Samples:
        samples: dict[SpeechSequence, Samples] = {}
        for count, sequences in _by_count(batch).items():
            codes = [seq.frames[seq.num_decoded : seq.num_decoded + count] for seq in sequences]
            states = [self._slots[seq.slot].codec for seq in sequences]
            audio = self._codec.decode(torch.tensor(codes, device=self._device), states)
            samples.update(zip(sequences, audio.cpu().numpy(), strict=True))
        return np.concatenate([samples[seq] for seq, _ in batch]).reshape(-1, FRAME_SAMPLES)


def _by_count(batch: Batch) -> dict[int, list[SpeechSequence]]:
    """The plain network can only batch sequences that have the same number of new inputs."""
    groups = defaultdict(list)
    for seq, count in batch:
        groups[count].append(seq)
    return groups
