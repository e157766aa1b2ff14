"""A WebSocket's audio: 16-bit PCM at 24 kHz, or a telephone's G.711 at 8 kHz."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from s2s.audio import Resampler, to_pcm16
from s2s.messages import Audio, Samples
from s2s.transports.realtime.requests import Fields

if TYPE_CHECKING:  # only G.711 and WebRTC need it
    import av

RATE = 24_000  # of `audio/pcm`, and of the speaker that every transport pulls from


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


class Encoder:
    """For one response."""

    def __init__(self, format: Format) -> None:
        self._codec = format.codec("w") if isinstance(format, G711) else None
        self._resampler = Resampler(format.rate)

    def encode(self, samples: Samples) -> bytes:
        if not self._codec:
            return to_pcm16(samples)
        return self._companded(self._resampler.convert(Audio(samples, RATE)))

    def flush(self) -> bytes:
        return self._companded(self._resampler.flush()) if self._codec else b""

    def _companded(self, samples: Samples) -> bytes:
        import av

        if not (self._codec and len(samples)):
            return b""
        frame = av.AudioFrame("s16", "mono", len(samples))
        frame.planes[0].update(to_pcm16(samples))
        frame.sample_rate = self._codec.sample_rate
        return b"".join(map(bytes, self._codec.encode(frame)))
