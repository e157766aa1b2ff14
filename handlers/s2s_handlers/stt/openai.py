"""Transcriptions from an OpenAI-compatible server."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from s2s import Audio, Job, Transcript
from s2s.audio import to_pcm16
from s2s.audio.wav import wav_header
from s2s_handlers._shared.openai import OPENAI, ApiClient, BaseUrl, RemoteHandler, Seconds, explanation

PATH = "audio/transcriptions"


class OpenAISTT(RemoteHandler[Audio, Transcript]):
    def __init__(
        self,
        model: str,
        base_url: BaseUrl = OPENAI,
        api_key: str | None = None,
        language: str | None = None,
        timeout: Seconds = 30,
        extra_body: dict[str, Any] | None = None,
    ) -> None:
        self._fields = {"model": model, "response_format": "json"} | (extra_body or {})
        self._language = None if language == "auto" else language
        self._server = ApiClient(base_url, api_key, timeout)
        self._server.greet()

    def process(self, items: Iterator[Audio], job: Job) -> Iterator[Transcript]:
        language = job.settings.language or self._language
        fields = self._fields | ({"language": language} if language else {})
        for audio in items:
            if not audio.samples.any():
                yield Transcript("")
                continue
            files = {"file": ("speech.wav", _wav(audio), "audio/wav")}
            body = b"".join(self._server.request("POST", PATH, job, data=fields, files=files))
            if job.cancelled:
                return
            try:
                answer = json.loads(body)
                text, named = answer["text"].strip(), answer.get("language") or ""
            except (ValueError, TypeError, KeyError, AttributeError):
                raise self._server.fault(PATH, "sent no transcript.", explanation(body)) from None
            yield Transcript(text, (language or (named if len(named) == 2 else None)) if text else None)


def _wav(audio: Audio) -> bytes:
    too_short = max(0, audio.rate // 10 - len(audio.samples))  # OpenAI refuses less than 0.1 s
    data = to_pcm16(np.pad(audio.samples, (0, too_short)))
    return wav_header(audio.rate, len(data)) + data
