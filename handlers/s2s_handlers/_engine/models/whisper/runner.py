"""Clips are encoded one at a time, which keeps each step short, and are decoded together."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from s2s_handlers._engine.messages import Cancel, EngineError, Submit
from s2s_handlers._engine.runner import Runner
from s2s_handlers._engine.scheduler import Offer, Stage

from .messages import Floats, Output, Request, Stop

MAX_STREAMS = 512
MAX_BATCH = 32  # tokens in one step of the decoder


class DecoderInput(NamedTuple):
    """One token for the decoder."""

    slot: int
    position: int
    token: int
    first: bool  # true for the prompt's last token, whose output starts the transcript


class Backend(Protocol):
    slots: int  # each holds an encoded clip, and the KV cache of its transcript

    def encode(self, slot: int, samples: Floats) -> None:
        """It may return before the device has finished."""

    def decode(self, inputs: list[DecoderInput]) -> Floats:
        """The result of `Network.choose` for each input. A slot's inputs are adjacent, and in order."""

    def logits(self, index: int) -> Floats:
        """The logits for one input of the last `decode`."""


@dataclass(eq=False)
class Transcription:
    stream: int
    request: Request
    slot: int | None = None
    num_computed: int = 0
    generated: list[int] = field(default_factory=list)
    log_probability: float = 0.0
    no_speech: float = 0.0
    language_logits: Floats | None = None

    def output(self, logits: Floats | None = None, stop: Stop | EngineError = "end") -> Output:
        scores = self.log_probability, self.no_speech, self.language_logits
        return Output(self.stream, self.generated, *scores, logits, stop)


class WhisperRunner(Runner):
    def __init__(self, backend: Backend, end: int) -> None:
        self.transcriptions: dict[int, Transcription] = {}  # the oldest first
        self._backend, self._end = backend, end
        # The free slots, the least recently used first, with the clip that each still holds.
        self._idle: dict[int, int | None] = dict.fromkeys(range(backend.slots))

    def take(self, command: Submit | Cancel) -> None:
        if isinstance(command, Submit):
            new = self.transcriptions[command.stream] = Transcription(command.stream, command.request)
            new.slot = next((slot for slot, clip in self._idle.items() if clip == new.request.clip), None)
            if new.slot is not None:
                del self._idle[new.slot]
        elif cancelled := self.transcriptions.get(command.stream):
            self._remove(cancelled)

    def offer(self, now: float) -> Offer | None:
        if not self.transcriptions:
            return None
        # Among equally urgent clips an encoded one goes first, since it needs only a few cheap steps more.
        queue = sorted(
            self.transcriptions.values(), key=lambda it: (max(it.request.due, now), it.slot is None)
        )
        step = self._encode if queue[0].slot is None else self._decode
        return Offer(queue[0].request.due, Stage.STT, partial(step, queue))

    def _encode(self, queue: list[Transcription]) -> list[Output]:
        if not self._idle:  # preempt the least urgent clip, such as a caption; it starts again later
            victim = next(it for it in reversed(queue) if it.slot is not None)
            self._release(victim)
            self.transcriptions[victim.stream] = Transcription(victim.stream, victim.request)
        queue[0].slot = slot = next(iter(self._idle))
        del self._idle[slot]
        self._backend.encode(slot, queue[0].request.samples)
        return []

    def _decode(self, queue: list[Transcription]) -> list[Output]:
        inputs: list[DecoderInput] = []
        ends: dict[Transcription, int] = {}
        for it in queue:
            if it.slot is not None and (room := MAX_BATCH - len(inputs)):
                prompt = it.request.prompt
                for position, token in enumerate(
                    (prompt + it.generated)[it.num_computed :][:room], it.num_computed
                ):
                    inputs.append(DecoderInput(it.slot, position, token, position == len(prompt) - 1))
                ends[it] = len(inputs)
        results = self._backend.decode(inputs)
        choices, outputs, start = results[:, :3].tolist(), [], 0
        for it, end in ends.items():
            if it.num_computed == 0:
                it.no_speech, it.language_logits = choices[start][2], results[start, 3:]
            it.num_computed, start = it.num_computed + end - start, end
            if output := self._advance(it, end - 1, *choices[end - 1][:2]):
                self._remove(it)
                outputs.append(output)
        return outputs

    def _advance(self, it: Transcription, index: int, token: float, log_probability: float) -> Output | None:
        """The output, if this was its last token."""
        if it.num_computed < len(it.request.prompt):
            return None
        if not math.isfinite(log_probability):
            return it.output(stop=EngineError("Whisper's output is not a number. Try a wider dtype"))
        if not it.request.max_tokens:
            return it.output(self._backend.logits(index))
        it.log_probability += log_probability
        if token == self._end:
            return it.output()
        it.generated.append(int(token))
        if len(it.generated) == it.request.max_tokens:
            return it.output(stop="max_tokens")
        return None

    def _release(self, it: Transcription) -> None:
        if it.slot is not None:
            self._idle[it.slot] = it.request.clip

    def _remove(self, it: Transcription) -> None:
        self._release(it)
        del self.transcriptions[it.stream]
