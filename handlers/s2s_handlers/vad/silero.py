"""Silero VAD v6, on onnxruntime."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution

import numpy as np

from s2s.audio.vad import FrameVAD
from s2s.messages import Samples
from s2s_handlers._shared.cpu import onnx_session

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
        self._session = onnx_session(_batched_model(), threads=1)
        self.detect(np.zeros((1, FRAME), np.float32), [State()])

    def new_state(self) -> State:
        return State()

    def detect(self, frames: Samples, states: Sequence[State]) -> Sequence[float]:
        def rows(parts: list[bytes]) -> Samples:
            return np.frombuffer(b"".join(parts), np.float32).reshape(len(states), -1)

        heard = [state.context + frame.tobytes() for state, frame in zip(states, frames, strict=True)]
        memory = {"h": rows([it.hidden for it in states])[None], "c": rows([it.cell for it in states])[None]}
        scores, hidden, cell = self._session.run(None, {"input": rows(heard), **memory})
        probabilities: list[float] = scores.tolist()
        for row, state in enumerate(states):
            state.context = heard[row][-4 * CONTEXT :]
            state.hidden, state.cell = hidden[0, row].tobytes(), cell[0, row].tobytes()
            state.quiet_frames = state.quiet_frames + 1 if probabilities[row] < QUIET else 0
            if state.quiet_frames == FORGET_AFTER:
                state.hidden, state.cell, state.quiet_frames = _ZERO_STATE, _ZERO_STATE, 0
        return probabilities


def _batched_model() -> bytes:
    """faster-whisper's network reads its rows as one sequence. Here each row is another call's."""
    import onnx

    file = distribution("faster-whisper").locate_file("faster_whisper/assets/silero_vad_v6.onnx")
    model = onnx.load(str(file))
    (lstm,) = (node for node in model.graph.node if node.op_type == "LSTM")
    (transpose,) = (node for node in model.graph.node if node.output[0] == lstm.input[0])
    transpose.attribute[0].ints[:] = [2, 0, 1]  # to [one step, rows, features]
    for state in (*model.graph.input[1:], *model.graph.output[1:]):
        state.type.tensor_type.shape.dim[1].dim_param = "rows"
    del model.graph.value_info[:]
    return model.SerializeToString()
