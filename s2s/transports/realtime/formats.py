"""The protocol's names for audio formats: 16-bit PCM at 24 kHz, or a telephone's G.711 at 8 kHz."""

from typing import Annotated, Literal

from pydantic import Field

from s2s.audio.formats import AudioFormat
from s2s.transports.realtime.requests import Fields

FORMATS = {
    "audio/pcm": AudioFormat("pcm16", 24_000),
    "audio/pcmu": AudioFormat("mulaw", 8000),
    "audio/pcma": AudioFormat("alaw", 8000),
}


class Pcm(Fields):
    type: Literal["audio/pcm"] = "audio/pcm"
    rate: Literal[24000] = 24000


class G711(Fields):
    type: Literal["audio/pcmu", "audio/pcma"]
    rate: Literal[8000] = Field(default=8000, exclude=True)  # the protocol has no such field


Format = Annotated[Pcm | G711, Field(discriminator="type")]
