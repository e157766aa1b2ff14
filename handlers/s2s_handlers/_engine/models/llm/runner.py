"""Continuous batching with chunked prefill: one step mixes parts of prompts with running replies."""

import random
from functools import partial
from typing import Protocol

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.messages import Cancel, EngineError, Submit
from s2s_handlers._engine.runner import Runner
from s2s_handlers._engine.scheduler import Offer, Stage

from .messages import Output, Pace, Request, Stop
from .pages import PagePool, extend_keys

MAX_STREAMS = 512
MAX_BATCH = 64  # sequences in one step
# Seconds between the tokens of a reply that is already being spoken. This is still over ten times faster than
# speech. The gaps let new turns go first, and let these tokens be batched together.
TOKEN_INTERVAL = 0.02
# A request that only fills the cache is always due this many seconds from now. It is never urgent, but it
# goes before work that can wait longer.
CACHE_FILL_SLACK = 0.25


class Sequence:
    def __init__(self, stream: int, slot: int, request: Request) -> None:
        self.stream, self.slot, self.request, self.due = stream, slot, request, 0.0
        self.tokens = list(request.tokens)  # the prompt, and then the reply
        self.num_computed = 0  # how many of them are in the cache
        self.pages: list[int] = []  # empty while it waits for free pages
        self.keys: list[bytes] = []
        self.rng = random.Random(request.seed)
        self.paced = False  # whether its listener has audio buffered

    @property
    def num_uncomputed(self) -> int:
        return len(self.tokens) - self.num_computed

    def due_time(self, now: float) -> float:
        return max(self.due, now) if self.request.max_tokens else now + CACHE_FILL_SLACK

    def settings(self, count: int) -> tuple[float, float, float]:
        """The row for `network.sample`. A partial prefill uses no random number, so seeds stay repeatable."""
        uniform = self.rng.random() if count == self.num_uncomputed else 0.0
        return self.request.temperature, self.request.top_p, uniform


Batch = list[tuple[Sequence, int]]  # each sequence, with how many of its tokens to compute


class Backend(Protocol):
    pages: int
    batch_tokens: int  # the token budget of a step; a new stream of speech may have to wait for one step

    def open(self, sequence: Sequence) -> None:
        """Called once the sequence has its pages."""

    def forward(self, batch: Batch) -> list[int]:
        """Run the batch and sample each sequence's next token, or -1 if its logits are not finite."""

    def resize(self, grow: bool) -> None:
        """Replace the cache with the largest that fits, or with the smallest, on which no step may run."""


class LLMRunner(Runner):
    def __init__(self, backend: Backend) -> None:
        self.sequences: dict[int, Sequence] = {}  # the oldest first
        self._backend = backend
        self._pool = PagePool(backend.pages)
        self._slots = list(range(MAX_STREAMS))

    @property
    def cache_tokens(self) -> int:
        return self._backend.pages * PAGE_SIZE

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
        # If the most urgent sequence is waiting for pages, those that hold them run at its priority.
        return Offer(queue[0].due_time(now), Stage.LLM, partial(self._step, queue, now))

    def shrink(self) -> None:
        self._backend.resize(grow=False)

    def grow(self) -> None:
        self._backend.resize(grow=True)
        self._pool = PagePool(self._backend.pages)
        for sequence in self.sequences.values():
            sequence.pages, sequence.num_computed = [], 0
        self._admit()

    def _admit(self) -> None:
        """Reserve every page that a sequence could need, so that it never stalls part way."""
        waiting = [sequence for sequence in self.sequences.values() if not sequence.pages]
        for sequence in sorted(waiting, key=lambda it: not it.request.max_tokens):
            extend_keys(sequence.keys, sequence.tokens)
            reusable = (len(sequence.tokens) - 1) // PAGE_SIZE  # the last token is always run, for its logits
            rows = len(sequence.request.tokens) + sequence.request.max_tokens
            if not (reserved := self._pool.reserve(sequence.keys[:reusable], -(-rows // PAGE_SIZE))):
                return
            sequence.pages, sequence.num_computed = reserved[0], reserved[1] * PAGE_SIZE
            self._backend.open(sequence)

    def _step(self, queue: list[Sequence], now: float) -> list[Output]:
        batch = self._batch([sequence for sequence in queue if sequence.pages], now)
        tokens = self._backend.forward(batch)
        for sequence, _ in batch:
            if sequence.paced:
                sequence.due = max(sequence.due, now + TOKEN_INTERVAL)
        return [self._advance(*entry, token) for entry, token in zip(batch, tokens, strict=True)]

    def _batch(self, queue: list[Sequence], now: float) -> Batch:
        """Every decode joins, since it adds almost no time. A prefill is slow, so it joins only when due."""
        batch: Batch = []
        budget = self._backend.batch_tokens
        for sequence in queue:
            if not batch or sequence.num_uncomputed == 1 or sequence.due_time(now) <= now:
                batch.append((sequence, count := min(sequence.num_uncomputed, budget)))
                if not (budget := budget - count) or len(batch) == MAX_BATCH:
                    break
        return batch

    def _advance(self, sequence: Sequence, count: int, token: int) -> Output:
        request, full = sequence.request, sequence.num_computed // PAGE_SIZE
        sequence.num_computed += count
        extend_keys(sequence.keys, sequence.tokens)
        for index in range(full, sequence.num_computed // PAGE_SIZE):
            self._pool.cache_page(sequence.pages[index], sequence.keys[index])
        if sequence.num_uncomputed:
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
