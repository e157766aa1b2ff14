"""The state of one stream of speech, from its prompt to its last chunk of audio."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from s2s_handlers._engine.common.config import PAGE_ROWS

from .messages import READ_AHEAD_FRAMES, Request, Stop
from .network.config import FRAME_CODES, Ids

DRAWING = range(-2, -2 - FRAME_CODES, -1)  # stands for a frame that the device has yet to hand back


class Row:
    """One stream's progress. Only the loop's thread touches it."""

    def __init__(
        self, stream: int, slot: int, request: Request, ids: Ids, chunks: Sequence[int], context: int
    ) -> None:
        prompt = request.prompt
        self.stream, self.slot, self.request, self.ids = stream, slot, request, ids
        self.max_frames = min(request.max_frames, context - len(prompt.rows))
        self.stop: Stop | None = None

        # The talker. All of its inputs are kept, so that lost pages can be made again.
        self.inputs = list(prompt.rows)
        self.text = deque(prompt.queued)
        self.live = request.live
        self.fed = 0
        self.pages: list[int] = []

        # The codec, whose positions count a cloned voice's reference frames too.
        self.frames: list[list[int]] = [] if prompt.reference is None else prompt.reference.tolist()
        self.first = len(self.frames)
        self.rendered = 0
        self.chunks = deque(request.chunk_frames or chunks)

        # The listener, who counts from `first`.
        self.delivered = 0
        self.read = 0
        self.origin: float | None = None

    @cached_property
    def chance(self) -> np.random.Generator:
        """Made when first needed, which is while the device reads the prompt."""
        seed = self.request.seed
        return np.random.Generator(np.random.Philox(None if seed is None else seed % 2**64))

    @property
    def made(self) -> int:
        return len(self.frames) - self.first

    @property
    def may_end(self) -> bool:
        """Live text bans the end until all of it is fed, so that the codes do not depend on its timing."""
        return not (self.request.ignore_eos or (self.request.live and (self.live or self.text)))

    @property
    def starved(self) -> bool:
        """Whether the last frame still waits for the text that goes with it."""
        return len(self.inputs) < len(self.request.prompt.rows) + self.made

    @property
    def resting(self) -> bool:
        return bool(self.stop) or self.starved or self.made >= self.read + READ_AHEAD_FRAMES

    def queue_input(self) -> None:
        if self.starved and (self.text or not self.live):
            self.inputs.append([self.text.popleft() if self.text else self.ids.text_pad, *self.frames[-1]])

    def settle(self, frame: list[int]) -> None:
        """Put the codes where `DRAWING` stood for them."""
        self.frames[-1] = frame
        if not self.starved:
            self.inputs[-1] = [self.inputs[-1][0], *frame]

    def to_feed(self) -> int:
        return 0 if self.resting else len(self.inputs) - self.fed

    def to_pick(self) -> bool:
        return self.fed == len(self.inputs) and not self.resting

    def to_render(self, hurried: bool = False) -> int:
        """A chunk waits until it is whole, unless no frame can follow or the listener cannot wait."""
        end = self.first + self.delivered + self.chunks[0]
        if end > len(self.frames):
            end = len(self.frames) if hurried or self.resting else self.first
        return max(0, end - self.rendered)

    def pages_short(self, rows: int) -> int:
        return -(-(self.fed + rows) // PAGE_ROWS) - len(self.pages)


Shares = list[tuple[Row, int]]
