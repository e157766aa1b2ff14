"""Finding this machine's microphones and speakers, and a format that a pair of them shares."""

import ctypes
import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from s2s.errors import S2SError

Kind = Literal["input", "output"]

NOUNS: dict[Kind, str] = {"input": "microphone", "output": "speaker"}
RATES = (48_000, 44_100, 32_000, 96_000, 24_000, 16_000, 8000)  # best first; each has whole 10 ms blocks
_WITHOUT_DEVICES = "Without one, use `s2s serve` and a browser, or `s2s talk --input FILE --output FILE`."


@dataclass(frozen=True)
class Device:
    kind: Kind
    index: int  # PortAudio's, good until the next `rescan`
    name: str
    host: str  # ALSA, JACK, Core Audio and so on
    max_channels: int
    default: bool
    usual_host: bool

    def __str__(self) -> str:
        return self.name if self.usual_host else f"{self.name}, {self.host}"


@dataclass(frozen=True)
class Route:
    microphone: Device
    speaker: Device
    rate: int
    channels: tuple[int, int]  # in and out

    def __str__(self) -> str:
        return f'microphone "{self.microphone}", speaker "{self.speaker}", {self.rate / 1000:g} kHz'


def portaudio() -> Any:
    """The sounddevice module. Importing it loads PortAudio and scans the devices."""
    try:
        import sounddevice
    except OSError as error:
        raise S2SError(
            f"Local audio needs PortAudio ({error}). Install it with `sudo apt install libportaudio2` "
            f"(Debian, Ubuntu) or `sudo dnf install portaudio` (Fedora). {_WITHOUT_DEVICES}"
        ) from None
    except Exception as error:  # its PortAudioError, which a failed import leaves no way to name
        raise S2SError(f"The sound system did not start: {error}. {_WITHOUT_DEVICES}") from None
    _silence_alsa_errors()
    return sounddevice


@functools.cache
def _silence_alsa_errors() -> None:
    """ALSA prints each dropout over the transcript. A handler in Python would make it wait for the GIL."""
    with suppress(OSError):  # not Linux
        alsa = ctypes.CDLL("libasound.so.2")
        alsa.snd_lib_error_set_handler(ctypes.CDLL(None).getpid)  # any C function that does no harm


def rescan() -> None:
    """PortAudio sees devices come and go only when it restarts. No stream may be open."""
    sd = portaudio()
    if sd._initialized:
        sd._terminate()
    try:
        sd._initialize()
    except sd.PortAudioError as error:
        raise S2SError(f"The sound system did not start: {error}.") from None


def list_devices(kind: Kind) -> list[Device]:
    sd = portaudio()
    hosts = sd.query_hostapis()
    return [
        Device(
            kind,
            info["index"],
            info["name"],
            hosts[info["hostapi"]]["name"],
            info[f"max_{kind}_channels"],
            default=info["index"] == sd.default.device[kind],
            usual_host=info["hostapi"] == sd.default.hostapi,
        )
        for info in sd.query_devices()
        if info[f"max_{kind}_channels"]
    ]


def find_device(kind: Kind, name: str | None) -> Device:
    """The device with all these words in its name, or the system's default."""
    devices, noun = list_devices(kind), NOUNS[kind]
    if not devices:
        raise S2SError(
            f"No {noun} was found. Plug one in, and check that the system's sound settings show it. "
            + _WITHOUT_DEVICES
        )
    wanted = (name or "").casefold().strip()
    if not wanted:
        return next((device for device in devices if device.default), devices[0])
    matches = [d for d in devices if all(word in f"{d.name}, {d.host}".casefold() for word in wanted.split())]
    # The exact name is never ambiguous, and a device may be listed once for each host API.
    matches = [device for device in matches if str(device).casefold() == wanted] or matches
    matches = [device for device in matches if device.usual_host] or matches
    if not matches:
        raise S2SError(f'audio.{kind}: no {noun} is called "{name}". There are:{_listing(devices)}')
    if len({str(device) for device in matches}) > 1:
        raise S2SError(f'audio.{kind}: "{name}" fits more than one {noun}:{_listing(matches)}')
    return matches[0]


def find_route(input: str | None, output: str | None, rates: Sequence[int] = RATES) -> Route:
    """Both run at one rate, which the echo canceller needs."""
    microphone, speaker = find_device("input", input), find_device("output", output)
    for rate in rates:
        channels = _channels(microphone, rate), _channels(speaker, rate)
        if all(channels):
            return Route(microphone, speaker, rate, channels)
    raise S2SError(
        f'Microphone "{microphone}" and speaker "{speaker}" share no sample rate, or one is in use. '
        f"Set audio.input to another of:{_listing(list_devices('input'))}\n"
        f"or audio.output to another of:{_listing(list_devices('output'))}"
    )


def _channels(device: Device, rate: int) -> int:
    """A channel count that works at this rate, or 0. Some speakers play mono on one side only."""
    sd = portaudio()
    check = sd.check_input_settings if device.kind == "input" else sd.check_output_settings
    for channels in (*((1, 2) if device.kind == "input" else (2, 1)), device.max_channels):
        try:
            check(device.index, channels=channels, dtype="float32", samplerate=rate)
        except sd.PortAudioError:
            continue
        return channels
    return 0


def _listing(devices: Sequence[Device]) -> str:
    return "".join(f"\n  {device}" for device in devices)
