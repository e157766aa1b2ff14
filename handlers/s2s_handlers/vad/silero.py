"""Silero VAD v6, on onnxruntime."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from s2s.audio.vad import FrameVAD
from s2s.messages import Samples
from s2s_handlers._shared.cpu import onnx_session
from s2s_handlers.vad._silero_network import batched_network

FRAME = 512  # 32 ms
CONTEXT = 64  # samples of the frame before, which the network also reads
WIDTH = 128  # of its LSTM
# Through a long silence the network's state drifts, until it misses half of all short words.
FORGET_AFTER, QUIET = 64, 0.1  # frames, with probabilities below this

_ZERO_STATE = bytes(4 * WIDTH)


@dataclass
class State:
    """Float32 as bytes, which join into a batch far quicker than arrays do."""

    context: bytes = bytes(4 * CONTEXT)
    hidden: bytes = _ZERO_STATE
    cell: bytes = _ZERO_STATE
    quiet_frames: int = 0


class SileroVAD(FrameVAD[State]):
    frame_size = FRAME

    def __init__(self) -> None:
        self._session = onnx_session(batched_network(), threads=1)
        self.detect(np.zeros((1, FRAME), np.float32), [State()])

    def new_state(self) -> State:
        return State()

    def detect(self, frames: Samples, states: Sequence[State]) -> Sequence[float]:
        def rows(parts: list[bytes]) -> Samples:
            return np.frombuffer(b"".join(parts), np.float32).reshape(len(states), -1)

        heard = [state.context + frame.tobytes() for state, frame in zip(states, frames, strict=True)]
        memory = {"hidden": rows([it.hidden for it in states]), "cell": rows([it.cell for it in states])}
        scores, hidden, cell = self._session.run(None, {"audio": rows(heard), **memory})
        probabilities: list[float] = scores.ravel().tolist()
        for row, state in enumerate(states):
            state.context = heard[row][-4 * CONTEXT :]
            state.hidden, state.cell = hidden[row].tobytes(), cell[row].tobytes()
            state.quiet_frames = state.quiet_frames + 1 if probabilities[row] < QUIET else 0
            if state.quiet_frames == FORGET_AFTER:
                state.hidden, state.cell, state.quiet_frames = _ZERO_STATE, _ZERO_STATE, 0
        return probabilities
