"""The Realtime API's routes."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from starlette.datastructures import UploadFile
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

from s2s import Overloaded, S2SError
from s2s.call.incoming import Admission, IncomingCall
from s2s.call.text_only import TEXT_ONLY
from s2s.transports.api_errors import error_response
from s2s.transports.realtime.announcer import encode_error, new_id
from s2s.transports.realtime.requests import Refusal, read_json, validate
from s2s.transports.realtime.session import Connect, Peer, Session
from s2s.transports.realtime.setup import Setup
from s2s.transports.realtime.websocket import WebSocketCall
from s2s_pipelines.config import Config
from s2s_pipelines.loading.admission import CallRefused, HookFailed
from s2s_pipelines.server.access import is_at_home
from s2s_pipelines.server.capacity import WEBRTC_COST
from s2s_pipelines.server.client_secrets import ClientSecrets, SecretRequest
from s2s_pipelines.server.models import Models
from s2s_pipelines.server.registry import NotAdmitted

if TYPE_CHECKING:
    from s2s.transports.realtime.webrtc import WebRTCCall

_STATUS = {
    "models_loading": 503,
    "server_stopping": 503,
    "server_full": 429,
    "no_webrtc": 501,
    "hook_failed": 500,
}
_TRY_AGAIN_LATER = 1013


def _setup(models: Models, session_type: object, model: str | None = None) -> Setup:
    transcribes = session_type == "transcription"
    if not (transcribes or models.has_llm):
        raise Refusal(
            "invalid_value", "This server has no LLM. Connect with ?intent=transcription.", "intent"
        )
    if transcribes and models.config.conversation.text_only:
        raise Refusal("text_only", TEXT_ONLY, "intent")
    assistant = models.transcription if transcribes else models.assistant
    if assistant is None or (models.has_tts and models.tts is None):
        raise Refusal("models_loading", "The models are still loading. Try again when /ready answers 200.")
    return Setup.of(assistant, model, transcribes=transcribes)


async def _admit(models: Models, client: HTTPConnection, changes: dict[str, Any] | None) -> Connect:
    """Decide on a call over either transport. This, and what it returns, may raise a `Refusal`."""
    query, grant = client.query_params, client.scope.get("s2s.grant")
    if "call_id" in query:  # ignoring it would give the wrong session
        raise Refusal("unknown_parameter", "The query parameter call_id is not supported.", "call_id")
    intent = query.get("intent")
    if intent not in (None, "transcription"):
        raise Refusal("invalid_value", "The only intent that is supported is transcription.", "intent")
    if grant and intent and grant.session.get("type") != intent:
        raise Refusal("invalid_value", "This client secret is not for a transcription session.", "intent")
    first_session = grant.session if grant else changes or {}
    setup = _setup(models, intent or first_session.get("type"), query.get("model"))
    incoming = IncomingCall(at_home=is_at_home(client.scope, models.config.server))
    if grant:
        setup = setup.for_secret(grant.session)
        incoming = IncomingCall(grant.caller, metadata=grant.metadata)
    if client.scope.get("s2s.signed_in"):  # the host's users are not those who wrote its instructions
        setup = replace(setup, locked=True)
    if not setup.options.transcribes:
        setup = setup.admitted(await _run_hook(models, incoming))
    if changes:
        setup = setup.updated(changes)
    return functools.partial(_start_session, models, setup, query.get("events") == "s2s")


async def _run_hook(models: Models, incoming: IncomingCall) -> Admission:
    assert models.assistant
    admission = models.assistant.admit(incoming)
    try:
        return admission.result() if admission.done() else await asyncio.wrap_future(admission)
    except CallRefused as error:
        raise Refusal("call_refused", str(error)) from None
    except HookFailed as error:
        raise Refusal("hook_failed", str(error)) from None
    except Overloaded as error:
        raise Refusal("server_full", str(error)) from None


def _start_session(models: Models, setup: Setup, own_events: bool, peer: Peer) -> Session:
    kind, cost = ("rtc", WEBRTC_COST) if peer.has_audio_track else ("ws", 1)
    open_line = functools.partial(models.calls.open, kind=kind, cost=cost)
    try:
        return Session(setup, peer, open_line, own_events=own_events)
    except NotAdmitted as error:
        raise Refusal(error.code, str(error)) from None


def calls_router(models: Models, secrets: ClientSecrets) -> APIRouter:
    answer_webrtc = _webrtc(models.config)
    running: set[asyncio.Task[None]] = set()  # the loop holds a task only weakly

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        collecting = asyncio.create_task(models.collector.run(models.calls.get_ahead))
        yield
        collecting.cancel()
        models.calls.hang_up_all()
        await asyncio.gather(*running)

    router = APIRouter(lifespan=lifespan)

    @router.websocket("/v1/realtime")
    async def over_websocket(socket: WebSocket) -> None:
        await socket.accept("realtime" if "realtime" in socket.scope.get("subprotocols", ()) else None)
        send = socket.scope["s2s.plain_send"]  # the server's own, without a wrapper for each middleware
        # These are how Starlette and uvicorn refuse a write to a socket that has just closed.
        with suppress(WebSocketDisconnect, RuntimeError, OSError):
            try:
                call = WebSocketCall(await _admit(models, socket, None), socket.scope.get("s2s.shortcut"))
            except Refusal as error:  # as an event, because a browser cannot read a refused handshake
                busy = error.code in _STATUS
                await socket.send_text(encode_error(error.code, str(error), error.param, ours=busy))
                await socket.close(_TRY_AGAIN_LATER if busy else 1008, error.code)
            else:
                await call.run(
                    messages_of(socket), lambda text: send({"type": "websocket.send", "text": text})
                )
                await socket.close(1011 if call.session.failed else 1000)

    @router.post("/v1/realtime/calls")
    async def over_webrtc(request: Request) -> Response:
        try:
            offer, changes = await _read_offer(request)
            call = answer_webrtc(await _admit(models, request, changes))
            answer = await call.answer(offer)
        except Refusal as error:
            status = 403 if error.code == "call_refused" else _STATUS.get(error.code, 400)
            return error_response(status, error.code, str(error), error.param)
        except S2SError as error:
            return error_response(400, "invalid_offer", str(error), "sdp")
        call_id, task = call.session.line.id, asyncio.create_task(call.run())
        running.add(task)
        task.add_done_callback(running.discard)
        request.scope["s2s.call"] = task  # for a host that has to wait for it
        location = quote(request.scope.get("s2s.prefix", "")) + f"/v1/realtime/calls/{call_id}"
        return Response(answer, 201, {"Location": location}, "application/sdp")

    @router.post("/v1/realtime/calls/{call_id}/hangup")
    async def hang_up(call_id: str) -> Response:
        if not await models.hang_up(call_id):
            return error_response(404, "call_not_found", "There is no such call; it may have ended.")
        return Response()

    @router.post("/v1/realtime/client_secrets")
    async def make_secret(request: Request) -> Response:
        try:
            asked = validate(SecretRequest, read_json(await request.body() or "{}"))
            setup = _setup(models, asked.session.get("type")).for_secret(asked.session)
            session = setup.describe(new_id("sess"), setup.first_config().settings)
            value, expires_at = await asyncio.to_thread(secrets.make, asked)  # compressing can be slow
        except Refusal as error:
            return error_response(_STATUS.get(error.code, 400), error.code, str(error), error.param)
        answer = {"value": value, "expires_at": expires_at, "session": session}
        return JSONResponse(answer, headers={"Cache-Control": "no-store"})

    return router


def _no_webrtc(reason: str, connect: Connect) -> NoReturn:
    raise Refusal("no_webrtc", f"{reason} Use a WebSocket.")


def _webrtc(config: Config) -> Callable[[Connect], "WebRTCCall"]:
    """What makes a WebRTC call. It is imported now, as a later import would stall the calls in progress."""
    if config.conversation.text_only:
        return functools.partial(_no_webrtc, TEXT_ONLY)
    if not all(map(find_spec, ("aiortc", "av"))):
        return functools.partial(_no_webrtc, "WebRTC needs aiortc and PyAV, which this server lacks.")
    from aiortc import RTCIceServer
    from aiortc.rtcicetransport import parse_stun_turn_uri

    from s2s.transports.realtime.webrtc import WebRTCCall

    # aiortc would find an invalid address only during a call.
    for url in (url for server in config.server.ice_servers for url in server.urls):
        try:
            parse_stun_turn_uri(url)
        except ValueError:
            raise S2SError(
                f"server.ice_servers: {url!r} is not like stun:HOST:PORT or turn:HOST:PORT."
            ) from None
    ice_servers = [RTCIceServer(**server.model_dump()) for server in config.server.ice_servers]
    return functools.partial(WebRTCCall, ice_servers=ice_servers)


async def messages_of(socket: WebSocket) -> AsyncIterator[str | bytes]:
    while (message := await socket.receive())["type"] == "websocket.receive":
        yield message.get("text") or message.get("bytes") or ""


async def _read_offer(request: Request) -> tuple[str, dict[str, Any] | None]:
    """The body is the SDP, or a form with `sdp` and perhaps `session`."""
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        return (await request.body()).decode(errors="replace"), None
    fields = {}
    async with request.form() as form:
        for name, value in form.items():
            fields[name] = (
                (await value.read()).decode(errors="replace") if isinstance(value, UploadFile) else value
            )
    return fields.get("sdp", ""), read_json(fields["session"]) if "session" in fields else None
