"""A WebSocket's audio: 16-bit PCM at 24 kHz, or a telephone's G.711 at 8 kHz."""

import functools
import math
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from s2s.audio import LISTENING_RATE, from_pcm16, silence, to_pcm16
from s2s.messages import Audio, Samples
from s2s.transports.realtime.requests import Fields

if TYPE_CHECKING:  # only G.711 and WebRTC need it
    import av

RATE = 24_000  # of `audio/pcm`, and of the speaker that every transport pulls from
_ZERO_CROSSINGS = 16  # on each side of the resampler's sinc


class Pcm(Fields):
    type: Literal["audio/pcm"] = "audio/pcm"
    rate: Literal[24000] = 24000

    def seconds(self, size: float) -> float:
        return size / 2 / self.rate

    def decode(self, data: bytes) -> bytes:
        if len(data) % 2:
            raise ValueError("half a sample")
        return data


class G711(Fields):
    type: Literal["audio/pcmu", "audio/pcma"]
    rate: Literal[8000] = Field(default=8000, exclude=True)  # the protocol leaves it unsaid

    def seconds(self, size: float) -> float:
        return size / self.rate

    def decode(self, data: bytes) -> bytes:
        import av

        return b"".join(map(pcm16_of, self.codec("r").decode(av.Packet(data)))) if data else b""

    def codec(self, mode: Literal["r", "w"]) -> Any:
        import av

        codec: Any = av.CodecContext.create("pcm_mulaw" if self.type == "audio/pcmu" else "pcm_alaw", mode)
        codec.sample_rate, codec.layout, codec.format = self.rate, "mono", "s16"
        return codec


Format = Annotated[Pcm | G711, Field(discriminator="type")]


def pcm16_of(frame: "av.AudioFrame") -> bytes:
    return bytes(memoryview(frame.planes[0])[: 2 * frame.samples])


@functools.cache
def _filter_taps(inputs: int, outputs: int) -> Samples:
    """A windowed sinc, with a column for each of the `outputs` samples that `inputs` samples become."""
    scale = min(1, outputs / inputs)
    reach = math.ceil(_ZERO_CROSSINGS / scale)
    distances = np.arange(-reach, reach + inputs)[:, None] - np.arange(outputs) * inputs / outputs
    window = np.i0(8 * np.sqrt(np.clip(1 - (distances / reach) ** 2, 0, 1)))  # Kaiser's
    taps = np.sinc(0.95 * scale * distances) * window * (np.abs(distances) <= reach)
    return (taps / taps.sum(axis=0)).astype(np.float32)


class _Converter:
    """A resampler that holds back 2 ms at most, for rates in a simple ratio."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self.source_rate = source_rate
        self._step, outputs = Fraction(source_rate, rate).as_integer_ratio()
        self._taps = _filter_taps(self._step, outputs).T.copy()
        self._reach = (self._taps.shape[1] - self._step) // 2
        self._held = silence(self._reach)

    def convert(self, samples: Samples) -> Samples:
        held = np.concatenate([self._held, samples])
        count = max(0, (len(held) - 2 * self._reach) // self._step)
        self._held = held[count * self._step :]
        shape = count, 1, self._taps.shape[1]
        windows = np.ndarray(shape, np.float32, held, strides=(4 * self._step, 0, 4))
        return np.vecdot(windows, self._taps).ravel()  # `@` would copy the windows, and wake BLAS's threads

    def flush(self) -> Samples:
        return self.convert(silence(self._reach + self._step - 1))


class Narrower:
    """Brings a microphone to the call's rate. The call's own resampler would hold back 11 ms on average,
    and 32 ms of G.711, which every turn would then wait for."""

    def __init__(self) -> None:
        self._converter: _Converter | None = None

    def convert(self, pcm16: bytes, rate: int) -> Audio:
        if self._converter is None or self._converter.source_rate != rate:
            self._converter = _Converter(rate, LISTENING_RATE)
        return Audio(self._converter.convert(from_pcm16(pcm16)), LISTENING_RATE)


class Encoder:
    """For one response."""

    def __init__(self, format: Format) -> None:
        self._codec = format.codec("w") if isinstance(format, G711) else None
        self._converter = _Converter(RATE, format.rate)

    def encode(self, samples: Samples) -> bytes:
        return self._companded(self._converter.convert(samples)) if self._codec else to_pcm16(samples)

    def flush(self) -> bytes:
        return self._companded(self._converter.flush()) if self._codec else b""

    def _companded(self, samples: Samples) -> bytes:
        import av

        if not (self._codec and len(samples)):
            return b""
        frame = av.AudioFrame("s16", "mono", len(samples))
        frame.planes[0].update(to_pcm16(samples))
        frame.sample_rate = self._codec.sample_rate
        return b"".join(map(bytes, self._codec.encode(frame)))
