"""Speech from an OpenAI-compatible server, as 24 kHz PCM."""

from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

from pydantic import Field

from s2s import Audio, Job, Settings, Text
from s2s.audio import from_pcm16
from s2s_handlers._openai import OPENAI, BaseUrl, Body, RemoteHandler, Seconds, Server
from s2s_handlers.tts._settings import FASTEST, SLOWEST, check_options

PATH = "audio/speech"
RATE = 24_000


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
    ) -> None:
        self._fixed = {"model": model, "voice": voice, "speed": speed, "instructions": instructions}
        self._fixed |= extra_body or {}
        self._server = Server(base_url, api_key, timeout)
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
        rest, started = b"", False
        for chunk in body:
            rest += chunk
            if not started and len(rest) < 4:
                continue
            # Played as samples, another format would be a burst of loud noise.
            if not started and (body.kind.startswith(_NOT_PCM) or rest.startswith(_CONTAINERS)):
                raise self._server.fault(PATH, f"sent {body.kind or 'a file'}, not raw PCM.")
            whole, started = len(rest) // 2 * 2, True
            if whole:
                yield Audio(from_pcm16(rest[:whole]), RATE)
            rest = rest[whole:]
        if not started and not job.cancelled:
            raise self._server.fault(PATH, "sent no audio.")


_NOT_PCM = ("text/", "application/json", "audio/mpeg", "audio/mp3", "audio/aac")
_CONTAINERS = (b"RIFF", b"OggS", b"fLaC", b"ID3")
