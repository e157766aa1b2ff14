"""Runs the steps that the scheduler chooses, updates each sequence, and sends out its chunks of audio."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from s2s_handlers._engine.messages import Cancel, EngineError, Ready, Submit
from s2s_handlers._engine.runner import Runner
from s2s_handlers._engine.scheduler import Offer, Stage

from .backend import Backend
from .messages import Append, Command, Output, Pace, Setup
from .network.config import MIN_FRAMES
from .network.prompt import Codes
from .profiles import Profile
from .scheduler import CodecStep, CodePredictorStep, Preempt, TalkerStep, Work, due_time, plan
from .sequence import PENDING_FRAME, SpeechSequence

# With more streams than this, another new one is too likely to arrive and wait behind the queued steps.
MAX_STREAMS_FOR_RUN_AHEAD = 3


class SpeechRunner(Runner):
    def __init__(
        self, backend: Backend, profile: Profile, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.sequences: dict[int, SpeechSequence] = {}
        self._backend, self._profile, self._clock = backend, profile, clock
        self._start_code_predictor = getattr(backend, "start_code_predictor", None)
        self._slots = list(reversed(range(backend.limits.streams)))
        self._pages = list(reversed(range(backend.limits.pages)))
        self._partial_chunks: dict[SpeechSequence, list[bytes]] = {}  # decoded frames of each next chunk

    def take(self, command: Command) -> None:
        seq = self.sequences.get(command.stream)  # None if it ended while the command was on its way
        match command:
            case Submit(stream, request):
                ids, context = self._backend.config.ids, self._backend.limits.context
                seq = SpeechSequence(
                    stream, self._slots.pop(), request, ids, self._profile.chunk_frames, context
                )
                seq.num_decoded = self._backend.open(seq)
                self.sequences[stream], self._partial_chunks[seq] = seq, []
            case Append(_, tokens, final) if seq and seq.live:
                seq.text += [*tokens, seq.ids.text_end] if final else tokens
                seq.live = not final
                seq.queue_input()
            case Pace(_, frames_read, playback_start) if seq:
                seq.num_read = frames_read
                seq.playback_start = seq.playback_start if playback_start is None else playback_start
            case Cancel() if seq:
                self._remove(seq)

    def offer(self, now: float) -> Offer | None:
        match work := self._plan(now):
            case None:
                return None
            case CodePredictorStep([first, *_]) | TalkerStep([(first, _), *_]) | CodecStep([(first, _), *_]):
                due = due_time(first, now, self._profile.margin_ms / 1000)
            case _:
                due = now  # preemption takes no time
        return Offer(due, Stage.TTS, partial(self._step, work))

    def _step(self, work: Work) -> list[Output]:
        if (
            self._start_code_predictor
            and isinstance(work, CodePredictorStep)
            and len(self.sequences) <= MAX_STREAMS_FOR_RUN_AHEAD
        ):
            seq, *others = work.sequences
            if seq.num_generated < MIN_FRAMES and not others:
                return self._run_ahead(seq, self._start_code_predictor(seq))
        return self._run(work)

    def _plan(self, now: float) -> Work | None:
        return plan(self.sequences.values(), now, self._backend.limits, self._profile.margin_ms / 1000)

    def _run_ahead(self, seq: SpeechSequence, wait_for_codes: Callable[[], Codes]) -> list[Output]:
        """Queue the next step before the codes are back. A stream cannot end on its first frames."""
        self._append_frame(seq, list(PENDING_FRAME))
        work = self._plan(self._clock())
        outputs = self._run(work) if isinstance(work, TalkerStep | CodecStep) else []
        (frame,) = wait_for_codes().tolist()
        if min(frame) < 0:
            return [*(output for output in outputs if output.stream != seq.stream), self._fail(seq)]
        seq.resolve_pending_frame(frame)
        return outputs

    def _run(self, work: Work) -> list[Output]:
        match work:
            case TalkerStep(batch):
                for seq, count in batch:
                    seq.pages += [self._pages.pop() for _ in range(seq.extra_pages_needed(count))]
                self._backend.run_talker(batch)
                for seq, count in batch:
                    seq.num_computed += count
                return []
            case CodePredictorStep(sequences):
                return [
                    it
                    for it in map(
                        self._on_frame, sequences, self._backend.run_code_predictor(sequences).tolist()
                    )
                    if it
                ]
            case CodecStep(batch):
                samples = self._backend.run_codec(batch)
                for seq, count in batch:
                    reference = max(
                        0, seq.num_reference - seq.num_decoded
                    )  # a cloned voice's frames are not played
                    self._partial_chunks[seq] += [frame.tobytes() for frame in samples[reference:count]]
                    seq.num_decoded += count
                    samples = samples[count:]
                return [output for seq, _ in batch if (output := self._deliver(seq))]
            case Preempt(seq):
                self._free_pages(seq)
                return []

    def _on_frame(self, seq: SpeechSequence, frame: list[int]) -> Output | None:
        if min(frame) < 0:
            return self._fail(seq)
        self._append_frame(seq, frame)
        return self._deliver(seq)

    def _fail(self, seq: SpeechSequence) -> Output:
        if seq.stream in self.sequences:
            self._remove(seq)
        return Output(seq.stream, stop=EngineError("Qwen3-TTS gave logits that are not finite (NaN)"))

    def _append_frame(self, seq: SpeechSequence, frame: list[int]) -> None:
        if frame[0] == seq.ids.end:
            seq.stop = "end"
        else:
            seq.frames.append(frame)
            seq.queue_input()
            seq.stop = "max_frames" if seq.num_generated >= seq.max_frames else None
        if seq.stop:
            self._free_pages(seq)

    def _deliver(self, seq: SpeechSequence) -> Output | None:
        chunk = self._partial_chunks[seq]
        stop = seq.stop if seq.num_decoded == len(seq.frames) else None
        if not stop and (not chunk or seq.codec_frames_ready(allow_partial=True)):
            return None
        self._partial_chunks[seq] = []
        seq.num_delivered += len(chunk)
        if len(seq.chunks) > 1:
            seq.chunks.popleft()
        if seq.playback_start is None:
            seq.playback_start = self._clock()
        if stop:
            self._remove(seq)
        return Output(seq.stream, bytearray().join(chunk), stop)

    def _free_pages(self, seq: SpeechSequence) -> None:
        self._pages += seq.pages
        seq.pages, seq.num_computed = [], 0

    def _remove(self, seq: SpeechSequence) -> None:
        self._free_pages(seq)
        self._slots.append(seq.slot)
        del self.sequences[seq.stream], self._partial_chunks[seq]


def open_runner(setup: Setup, frugal: bool) -> tuple[Runner, Ready]:
    if setup.backend:
        backend, description, fast = setup.backend(setup)
    else:
        from .startup import open_backend  # imported here, because MLX runs without torch

        backend, description, fast = open_backend(replace(setup, frugal=frugal))
    ready = Ready(description, fast, backend.limits.streams, backend.limits.context)
    return SpeechRunner(backend, setup.profile), ready
