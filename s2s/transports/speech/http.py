"""`POST /v1/audio/speech`, as a bare ASGI application: routing would add to the time to first audio."""

import asyncio
import base64
import codecs
import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from s2s.errors import Overloaded, S2SError, SettingError
from s2s.text import spoken_language
from s2s.transports.api_errors import error_object, error_response
from s2s.transports.speech.encoding import MEDIA_TYPES, RATE, join
from s2s.transports.speech.requests import SpeechRequest, parse
from s2s.transports.speech.service import NotReady, SpeechService, explain
from s2s.transports.speech.synthesis import Synthesis

MAX_BODY_BYTES = 128 * 1024  # the server enforces it
CLIENT_TIMEOUT_SECONDS = 65.0  # to make room for a chunk. Our own server closes the connection before that
_PIECE_BYTES = 128 * 1024
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}  # clients require the keys
_STATUS_AND_CODE: dict[type[S2SError], tuple[int, str]] = {
    SettingError: (400, "invalid_value"),
    Overloaded: (429, "overloaded"),
    NotReady: (503, "not_ready"),
}


class SpeechEndpoint:
    def __init__(self, service: SpeechService) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(CLIENT_TIMEOUT_SECONDS):
                await send(message)
            if message["type"] == "http.response.body":
                await service.give_way()

        service = self._service
        # The client stalled or left, or the server is stopping. On our return, the connection is dropped.
        with suppress(TimeoutError, ConnectionError, ClientDisconnect, asyncio.CancelledError):
            try:
                body = await Request(scope, receive).body()
                await service.give_way()
                request = parse(SpeechRequest, body.removeprefix(codecs.BOM_UTF8))  # as Windows saves a file
                tts = service.tts(request.model)
                settings = request.settings(tts)
                pieces = request.pieces(spoken_language(tts, settings), service.pronounce)
                synthesis = Synthesis(tts, settings, request.response_format, request.speed)
                await service.wait_for_encoder(synthesis)
                with service.run(synthesis, partial(synthesis.start, pieces, service.encoders)):
                    disconnect = asyncio.ensure_future(receive())  # all that can follow the body
                    disconnect.add_done_callback(lambda _: synthesis.cancel())
                    try:
                        if request.stream or request.stream_format == "sse":
                            await _stream(request, synthesis, send_in_time)
                        else:
                            await _send_whole(request, synthesis, send_in_time)
                    finally:
                        disconnect.cancel()
            except S2SError as error:
                await response_for(error)(scope, receive, send)


def response_for(error: S2SError) -> Response:
    return error_response(*_describe(error))


def _describe(error: S2SError) -> tuple[int, str, str, str | None]:
    """The status, the code, the message, and the field at fault."""
    error, message = explain(error)
    status, code = _STATUS_AND_CODE.get(type(error), (500, "generation_failed"))
    return status, code, message, error.field if isinstance(error, SettingError) else None


def _start(media_type: str, length: int | None = None) -> Message:
    request_id = secrets.token_hex(16)
    headers = {
        "content-type": media_type,
        "x-sample-rate": str(RATE),
        "x-request-id": request_id,
        "x-nari-request-id": request_id,
        "x-accel-buffering": "no",  # or nginx holds the stream back
    }
    if length is not None:
        headers["content-length"] = str(length)
    raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": 200, "headers": raw_headers}


async def _send_whole(request: SpeechRequest, synthesis: Synthesis, send: Send) -> None:
    chunks = []
    while chunk := await synthesis.read():
        chunks.append(chunk)
    audio = join(chunks, request.response_format)
    chunks.clear()
    await send(_start(MEDIA_TYPES[request.response_format], len(audio)))
    for start in range(0, len(audio), _PIECE_BYTES):  # so that a slow reader is seen to make progress
        await send(
            {"type": "http.response.body", "body": audio[start : start + _PIECE_BYTES], "more_body": True}
        )
    await send({"type": "http.response.body"})


async def _stream(request: SpeechRequest, synthesis: Synthesis, send: Send) -> None:
    sse = request.stream_format == "sse"
    chunk = await synthesis.read()  # the status waits for it, so that it can be an error
    await send(_start("text/event-stream" if sse else MEDIA_TYPES[request.response_format]))
    ending: Mapping[str, Any] = {"type": "speech.audio.done", "usage": _NO_USAGE}
    try:
        while chunk:
            if sse:
                chunk = _event({"type": "speech.audio.delta", "audio": base64.b64encode(chunk).decode()})
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            chunk = await synthesis.read()
    except S2SError as error:
        status, code, message, param = _describe(error)
        ending = {"type": "error", "error": error_object(code, message, param, server_error=status >= 500)}
        if not sse:
            return  # unfinished, so the connection drops and the client knows that audio is missing
    await send({"type": "http.response.body", "body": _event(ending) if sse else b""})


def _event(event: Mapping[str, Any]) -> bytes:
    return f"data: {json.dumps(event)}\n\n".encode()
