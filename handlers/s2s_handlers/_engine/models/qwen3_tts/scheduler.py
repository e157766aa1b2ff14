"""Chooses Qwen3-TTS's next step. `plan` is a pure function that uses neither torch nor the clock."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from .backend import Limits
from .network.config import FRAME_SECONDS
from .sequence import Batch, SpeechSequence

# With at most this many streams, the device has enough spare time to run steps for new streams only.
MAX_STREAMS_FOR_SOLO_STEP = 48


@dataclass(frozen=True)
class TalkerStep:
    """Decode one frame for some sequences, and prefill a chunk of the prompt for others."""

    batch: Batch


@dataclass(frozen=True)
class CodePredictorStep:
    sequences: list[SpeechSequence]


@dataclass(frozen=True)
class CodecStep:
    batch: Batch


@dataclass(frozen=True)
class Preempt:
    """Free a sequence's pages for a more urgent one. Its KV cache is recomputed later."""

    seq: SpeechSequence


Work = TalkerStep | CodePredictorStep | CodecStep | Preempt


def due_time(seq: SpeechSequence, now: float, margin: float) -> float:
    if seq.playback_start is None:
        return now
    time = seq.playback_start + seq.num_delivered * FRAME_SECONDS - margin
    return time if seq.num_delivered else max(now, time)


def plan(sequences: Collection[SpeechSequence], now: float, limits: Limits, margin: float) -> Work | None:
    """Choose the step that the most urgent sequence needs, and batch others that need the same step.

    A playing stream is due `margin` seconds before it would underrun. A new stream is due now, so it goes
    ahead of every stream that has time to spare. Ties go to the older stream.

    A larger batch is slower, so streams with time to spare stay out of a new stream's steps, unless there are
    many of them. They always join a stream that is about to underrun: serving each stream separately at the
    last moment would leave the device no time for anything else.
    """

    def due(seq: SpeechSequence) -> float:
        return due_time(seq, now, margin)

    def codec_frames_ready(seq: SpeechSequence) -> int:
        # Send a partial chunk only to prevent an underrun, and never if the client chose the chunk sizes.
        return seq.codec_frames_ready(
            allow_partial=not seq.request.chunk_frames and now - margin < due(seq) < now
        )

    queue = sorted(sequences, key=due)
    num_urgent = bisect_right(queue, now, key=due)
    solo = len(queue) <= MAX_STREAMS_FOR_SOLO_STEP and not any(
        seq.num_delivered for seq in queue[:num_urgent]
    )
    for index, seq in enumerate(queue):
        # Once nothing is urgent the codec goes first, or old streams would wait behind all newer ones.
        if index == num_urgent and (
            batch := fill_batch(queue[index:], codec_frames_ready, limits.batch_frames)
        ):
            return CodecStep(batch)
        candidates = slice(index, num_urgent if index < num_urgent and solo else None)
        if seq.ready_for_code_predictor():
            return CodePredictorStep(
                [other for other in queue[candidates] if other.ready_for_code_predictor()][
                    : limits.batch_rows
                ]
            )
        if codec_frames_ready(seq):
            return CodecStep(fill_batch(queue[candidates], codec_frames_ready, limits.batch_frames))
        if seq.talker_inputs_ready():
            free = limits.pages - sum(len(other.pages) for other in sequences)
            if seq.extra_pages_needed(seq.talker_inputs_ready()) <= free:
                return TalkerStep(_fill_talker_batch(queue[candidates], limits.batch_rows, free))
            # Sequences ahead of this one must be idle, or one of them would have been chosen.
            return Preempt(
                next(other for other in reversed(queue[index + 1 :] + queue[:index]) if other.pages)
            )
    return None


def fill_batch(
    sequences: Sequence[SpeechSequence], need: Callable[[SpeechSequence], int], budget: int
) -> Batch:
    batch = []
    for seq in sequences:
        if count := min(need(seq), budget):
            batch.append((seq, count))
            if not (budget := budget - count):
                break
    return batch


def _fill_talker_batch(sequences: Sequence[SpeechSequence], budget: int, free: int) -> Batch:
    """A sequence joins only if there are enough free pages for all of its waiting inputs."""

    def need(seq: SpeechSequence) -> int:
        nonlocal free
        count = seq.talker_inputs_ready()
        if not count or (extra := seq.extra_pages_needed(count)) > free:
            return 0
        free -= extra
        return count

    return fill_batch(sequences, need, budget)
