"""WebRTC's VAD: nearly free, but it takes tones and clicks for speech."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from s2s.audio import LISTENING_RATE, to_pcm16
from s2s.audio.vad import FrameVAD
from s2s.messages import Samples


class WebRTCVAD(FrameVAD[Any]):
    frame_size = 320  # 20 ms

    def __init__(self, aggressiveness: Annotated[int, Field(ge=0, le=3)] = 3) -> None:
        import webrtcvad

        self._new_detector = lambda: webrtcvad.Vad(aggressiveness)

    def new_state(self) -> Any:
        return self._new_detector()  # it adapts to one call's noise

    def detect(self, frames: Samples, states: Sequence[Any]) -> Sequence[float]:
        pairs = zip(states, frames, strict=True)
        return [float(detector.is_speech(to_pcm16(frame), LISTENING_RATE)) for detector, frame in pairs]

    @classmethod
    def extras(cls, options: Mapping[str, Any]) -> Sequence[str]:
        return ("webrtcvad",)
