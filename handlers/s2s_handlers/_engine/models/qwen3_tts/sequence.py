"""The state of one stream of speech, from its prompt to its last chunk of audio."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from s2s_handlers._engine.common.config import PAGE_SIZE

from .messages import READ_AHEAD_FRAMES, Request, Stop
from .network.config import FRAME_CODES, Ids

# Placeholder codes for a frame that the GPU is still sampling. The kernels replace them with the real ones.
PENDING_FRAME = range(-2, -2 - FRAME_CODES, -1)


class SpeechSequence:
    """One stream's progress. Only the engine loop's thread uses it."""

    def __init__(
        self, stream: int, slot: int, request: Request, ids: Ids, chunks: Sequence[int], context: int
    ) -> None:
        prompt = request.prompt
        self.stream, self.slot, self.request, self.ids = stream, slot, request, ids
        self.max_frames = min(request.max_frames, context - len(prompt.rows))
        self.stop: Stop | None = None

        # The talker. All of its inputs are kept, so that its KV cache can be recomputed after preemption.
        self.inputs = list(prompt.rows)
        self.text = deque(prompt.queued)
        self.live = request.live
        self.num_computed = 0  # inputs that are in the KV cache
        self.pages: list[int] = []

        # The codec. For a cloned voice, `frames` starts with the reference recording's.
        self.frames: list[list[int]] = [] if prompt.reference is None else prompt.reference.tolist()
        self.num_reference = len(self.frames)
        self.num_decoded = 0
        self.chunks = deque(request.chunk_frames or chunks)

        # The listener. These counts leave out the reference frames.
        self.num_delivered = 0
        self.num_read = 0
        self.playback_start: float | None = None

    @cached_property
    def rng(self) -> np.random.Generator:
        """Created on first use, so that the time it takes overlaps with the prefill on the GPU."""
        seed = self.request.seed
        return np.random.Generator(np.random.Philox(None if seed is None else seed % 2**64))

    @property
    def num_generated(self) -> int:
        return len(self.frames) - self.num_reference

    @property
    def may_end(self) -> bool:
        """Live text must all be consumed first, so that the codes do not depend on when it arrived."""
        return not (self.request.ignore_eos or (self.request.live and (self.live or self.text)))

    @property
    def waiting_for_text(self) -> bool:
        """Whether the last frame still waits for the text that goes with it."""
        return len(self.inputs) < len(self.request.prompt.rows) + self.num_generated

    @property
    def idle(self) -> bool:
        return (
            bool(self.stop)
            or self.waiting_for_text
            or self.num_generated >= self.num_read + READ_AHEAD_FRAMES
        )

    def queue_input(self) -> None:
        if self.waiting_for_text and (self.text or not self.live):
            self.inputs.append([self.text.popleft() if self.text else self.ids.text_pad, *self.frames[-1]])

    def resolve_pending_frame(self, frame: list[int]) -> None:
        """Replace `PENDING_FRAME` with the sampled codes."""
        self.frames[-1] = frame
        if not self.waiting_for_text:
            self.inputs[-1] = [self.inputs[-1][0], *frame]

    def talker_inputs_ready(self) -> int:
        return 0 if self.idle else len(self.inputs) - self.num_computed

    def ready_for_code_predictor(self) -> bool:
        return self.num_computed == len(self.inputs) and not self.idle

    def codec_frames_ready(self, allow_partial: bool = False) -> int:
        """Usually 0 until the next chunk is complete. An idle stream's partial chunk is ready too."""
        end = self.num_reference + self.num_delivered + self.chunks[0]
        if end > len(self.frames):
            end = len(self.frames) if allow_partial or self.idle else self.num_reference
        return max(0, end - self.num_decoded)

    def extra_pages_needed(self, count: int) -> int:
        return -(-(self.num_computed + count) // PAGE_SIZE) - len(self.pages)


Batch = list[tuple[SpeechSequence, int]]  # each sequence, with how many inputs or frames to process
