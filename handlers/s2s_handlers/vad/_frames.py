from collections.abc import Iterator

import numpy as np

from s2s import Audio, S2SError
from s2s.audio import LISTENING_RATE, silence
from s2s.level import Leveller
from s2s.messages import Samples


def batches(stream: Iterator[Audio], size: int, most: int) -> Iterator[tuple[list[Audio], Samples]]:
    """Cut a stream into frames, and give up to `most` at a time: as they were, and levelled for a model.

    No batch spans a multiple of `most` frames. The stream's last frame is padded for the model.
    """
    leveller = Leveller(size)

    def for_model(samples: Samples) -> Samples:
        return leveller.process(_finite(samples).reshape(-1, size)).ravel()

    rest, given = silence(0), 0
    for audio in stream:
        if audio.rate != LISTENING_RATE:
            raise S2SError(f"A VAD takes audio at {LISTENING_RATE} Hz, not {audio.rate}.")
        rest = np.concatenate([rest, audio.samples], dtype=np.float32)
        while count := min(len(rest) // size, most - given % most):
            given += count
            whole, rest = rest[: count * size], rest[count * size :]
            yield [Audio(frame, LISTENING_RATE) for frame in whole.reshape(count, size)], for_model(whole)
    if len(rest):
        yield [Audio(rest, LISTENING_RATE)], for_model(np.pad(rest, (0, size - len(rest))))


def frames(stream: Iterator[Audio], size: int) -> Iterator[tuple[Audio, Samples]]:
    return ((audio, frame) for (audio,), frame in batches(stream, size, 1))


def _finite(samples: Samples) -> Samples:
    # One NaN would stay in a recurrent model's state for the rest of the call.
    return samples if np.isfinite(samples).all() else np.nan_to_num(samples, posinf=1, neginf=-1)
