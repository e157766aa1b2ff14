"""Continuous batching: each step reads parts of some prompts, and writes a token of every running reply."""

import random
from functools import partial
from typing import Protocol

from s2s_handlers._engine.common.config import PAGE_ROWS
from s2s_handlers._engine.messages import Cancel, EngineError, Submit
from s2s_handlers._engine.runner import Runner
from s2s_handlers._engine.scheduler import Offer, Stage

from .messages import Output, Pace, Request, Stop
from .pages import PagePool, extend_keys

MAX_STREAMS = 512
MAX_BATCH = 64  # sequences in one step
# Seconds between the tokens of a reply that has audio, which is over ten times as quick as speech.
# So new turns go first, and these tokens share their steps.
TOKEN_INTERVAL = 0.02
PREPARE_SLACK = 0.25  # seconds: filling the cache is never urgent, but goes before work with longer to spare


class Sequence:
    def __init__(self, stream: int, slot: int, request: Request) -> None:
        self.stream, self.slot, self.request, self.due = stream, slot, request, 0.0
        self.tokens = list(request.tokens)  # the prompt, and then the reply
        self.fed = 0  # how many of them are in the cache
        self.pages: list[int] = []  # none while it waits for room
        self.keys: list[bytes] = []
        self.random = random.Random(request.seed)
        self.paced = False  # its listener has audio to go on with

    @property
    def unfed(self) -> int:
        return len(self.tokens) - self.fed

    def due_time(self, now: float) -> float:
        return max(self.due, now) if self.request.max_tokens else now + PREPARE_SLACK

    def settings(self, count: int) -> tuple[float, float, float]:
        """As `network.sample` wants them. Only a token that counts uses up a random number."""
        uniform = self.random.random() if count == self.unfed else 0.0
        return self.request.temperature, self.request.top_p, uniform


Batch = list[tuple[Sequence, int]]  # how many tokens to feed to each


class Backend(Protocol):
    pages: int
    batch_tokens: int  # the most in one step, which a new stream of speech may have to wait for

    def open(self, sequence: Sequence) -> None:
        """The sequence has been given its pages."""

    def forward(self, batch: Batch) -> list[int]:
        """Feed the tokens, and draw the one that follows each sequence's; -1 if its logits are not finite."""

    def resize(self, grow: bool) -> None:
        """Replace the cache by the largest that fits, or by the smallest. No step runs on the smallest."""


class LLMRunner(Runner):
    def __init__(self, backend: Backend) -> None:
        self.sequences: dict[int, Sequence] = {}  # the oldest first
        self._backend = backend
        self._pool = PagePool(backend.pages)
        self._slots = list(range(MAX_STREAMS))

    @property
    def cache_tokens(self) -> int:
        return self._backend.pages * PAGE_ROWS

    def take(self, command: Submit | Pace | Cancel) -> None:
        sequence = self.sequences.get(command.stream)
        match command:
            case Submit(stream, request):
                self.sequences[stream] = Sequence(stream, self._slots.pop(), request)
                self._admit()
            case Pace(_, due) if sequence:
                sequence.due, sequence.paced = max(due, sequence.due), True
            case Cancel() if sequence:
                self._remove(sequence)

    def offer(self, now: float) -> Offer | None:
        if not self.sequences:
            return None
        queue = sorted(self.sequences.values(), key=lambda sequence: sequence.due_time(now))
        # One that waits for pages lends its urgency to those that hold them.
        return Offer(queue[0].due_time(now), Stage.LLM, partial(self._step, queue, now))

    def shrink(self) -> None:
        self._backend.resize(grow=False)

    def grow(self) -> None:
        self._backend.resize(grow=True)
        self._pool = PagePool(self._backend.pages)
        for sequence in self.sequences.values():
            sequence.pages, sequence.fed = [], 0
        self._admit()

    def _admit(self) -> None:
        """A sequence gets all the pages that it could need at once, so none ever stalls half way."""
        waiting = [sequence for sequence in self.sequences.values() if not sequence.pages]
        for sequence in sorted(waiting, key=lambda it: not it.request.max_tokens):
            extend_keys(sequence.keys, sequence.tokens)
            reusable = (len(sequence.tokens) - 1) // PAGE_ROWS  # the last token must be fed, for its logits
            rows = len(sequence.request.tokens) + sequence.request.max_tokens
            if not (reserved := self._pool.reserve(sequence.keys[:reusable], -(-rows // PAGE_ROWS))):
                return
            sequence.pages, sequence.fed = reserved[0], reserved[1] * PAGE_ROWS
            self._backend.open(sequence)

    def _step(self, queue: list[Sequence], now: float) -> list[Output]:
        batch = self._batch([sequence for sequence in queue if sequence.pages], now)
        tokens = self._backend.forward(batch)
        for sequence, _ in batch:
            if sequence.paced:
                sequence.due = max(sequence.due, now + TOKEN_INTERVAL)
        return [self._advance(*share, token) for share, token in zip(batch, tokens, strict=True)]

    def _batch(self, queue: list[Sequence], now: float) -> Batch:
        """One more token costs a step next to nothing. A prompt does, so only one that is due joins."""
        batch: Batch = []
        room = self._backend.batch_tokens
        for sequence in queue:
            if not batch or sequence.unfed == 1 or sequence.due_time(now) <= now:
                batch.append((sequence, count := min(sequence.unfed, room)))
                if not (room := room - count) or len(batch) == MAX_BATCH:
                    break
        return batch

    def _advance(self, sequence: Sequence, count: int, token: int) -> Output:
        request, full = sequence.request, sequence.fed // PAGE_ROWS
        sequence.fed += count
        extend_keys(sequence.keys, sequence.tokens)
        for index in range(full, sequence.fed // PAGE_ROWS):
            self._pool.remember(sequence.pages[index], sequence.keys[index])
        if sequence.unfed:
            return Output(sequence.stream)
        if token < 0:
            return self._finish(sequence, EngineError("The LLM's output is not a number. Try a wider dtype"))
        if not request.max_tokens or token in request.stops:
            return self._finish(sequence, "end")
        sequence.tokens.append(token)
        if len(sequence.tokens) - len(request.tokens) == request.max_tokens:
            return self._finish(sequence, "max_tokens", token)
        return Output(sequence.stream, token)

    def _finish(self, sequence: Sequence, stop: Stop | EngineError, token: int | None = None) -> Output:
        self._remove(sequence)
        return Output(sequence.stream, token, stop)

    def _remove(self, sequence: Sequence) -> None:
        del self.sequences[sequence.stream]
        self._slots.append(sequence.slot)
        self._pool.release(sequence.pages)
        self._admit()
