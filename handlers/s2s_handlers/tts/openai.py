"""Speech from an OpenAI-compatible server, as raw 16-bit PCM."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

from pydantic import Field

from s2s import Audio, Job, Settings, Text
from s2s.audio import from_pcm16
from s2s_handlers._shared.openai import OPENAI, ApiClient, BaseUrl, Body, RemoteHandler, Seconds
from s2s_handlers.tts._settings import FASTEST, SLOWEST, check_options

PATH = "audio/speech"
RATE = 24_000  # OpenAI's
_RATES = range(8000, 96_001)
_MIN_CHUNK_SECONDS = 0.02  # in a chunk, so that a trickle of bytes does not count as progress
_MAX_REAL_TIME_FACTOR = 20  # seconds of waiting for each second of speech


class OpenAITTS(RemoteHandler[Text, Text | Audio]):
    def __init__(
        self,
        model: str,
        base_url: BaseUrl = OPENAI,
        api_key: str | None = None,
        voice: str = "alloy",
        speed: Annotated[float, Field(ge=SLOWEST, le=FASTEST)] | None = None,
        instructions: str | None = None,
        timeout: Seconds = 30,
        extra_body: dict[str, Any] | None = None,
        sample_rate: Annotated[int, Field(ge=_RATES[0], le=_RATES[-1])] | None = None,
    ) -> None:
        self._rate, self._timeout = sample_rate, timeout
        self._fixed = {"model": model, "voice": voice, "speed": speed, "instructions": instructions}
        self._fixed |= extra_body or {}
        if voice != "alloy" and base_url.rstrip("/") != OPENAI:
            self.voices = (voice,)  # all that it is known to have, so OpenAI's names mean this one
        self._server = ApiClient(base_url, api_key, timeout)
        self._server.greet()

    def check(self, settings: Settings) -> None:
        check_options(settings, "An OpenAI-compatible voice")

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text | Audio]:
        self.check(settings := job.settings)
        asked = {"voice": settings.voice, "instructions": settings.style, **settings.tts_options}
        request = self._fixed | {key: value for key, value in asked.items() if value}
        request = {key: value for key, value in request.items() if value is not None}
        for text in items:
            yield text
            if any(character.isalnum() for character in text.text):
                options = request | {"input": text.text, "response_format": "pcm"}
                with closing(self._server.request("POST", PATH, job, json=options)) as body:
                    yield from self._audio(body, job)

    def _audio(self, body: Body, job: Job) -> Iterator[Audio]:
        held, rate = b"", 0
        time_left, since = self._timeout, 0.0  # from the first byte, since the server may be loading
        for chunk in body:
            held += chunk
            time_left -= time.monotonic() - since if since else 0
            if time_left < 0:
                raise self._server.fault(PATH, "sent its audio too slowly.", kind="it timed out")
            if not rate and len(held) >= 4:
                rate = self._rate_of(body, held)
            if rate and (count := len(held) // 2) >= _MIN_CHUNK_SECONDS * rate:
                yield Audio(from_pcm16(held[: count * 2]), rate)
                held = held[count * 2 :]
                time_left = min(time_left + _MAX_REAL_TIME_FACTOR * count / rate, self._timeout)
            since = time.monotonic()
        if not rate and not job.cancelled:
            raise self._server.fault(PATH, "sent no audio.")
        if rate and (count := len(held) // 2):
            yield Audio(from_pcm16(held[: count * 2]), rate)

    def _rate_of(self, body: Body, start: bytes) -> int:
        kind = body.headers.get("content-type", "")
        if kind.startswith(_NOT_PCM) or start.startswith(_CONTAINERS):  # it would be a burst of loud noise
            raise self._server.fault(PATH, f"sent {kind or 'a file'}, not raw PCM.")
        stated = re.search(r'rate="?(\d+)', kind, re.IGNORECASE)
        named = body.headers.get("x-sample-rate") or body.headers.get("x-audio-sample-rate")
        rate = str(self._rate or (stated[1] if stated else named) or RATE)
        if not re.fullmatch("[0-9]{4,5}", rate) or int(rate) not in _RATES:
            raise self._server.fault(PATH, "gave a sample rate that cannot be right. Set sample_rate.")
        return int(rate)


_NOT_PCM = ("text/", "application/json", "audio/mpeg", "audio/mp3", "audio/aac")
_CONTAINERS = (b"RIFF", b"OggS", b"fLaC", b"ID3")
