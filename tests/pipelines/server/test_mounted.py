"""`assistant.app()` inside a FastAPI app."""

import asyncio
import gc
import logging
import threading
from contextlib import ExitStack

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from starlette.testclient import WebSocketDenialResponse

from s2s import S2SError, events
from s2s_pipelines import Assistant, Context
from s2s_pipelines.server import memory
from tests.pipelines.server.clients import PATIENCE, typed
from tests.pipelines.server.test_webrtc import calling, loopback_alone  # noqa: F401
from tests.pipelines.tools.rig import stages

KEY = "a-key-that-is-long-enough"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}
ADA = {"Cookie": "user=ada"}
SPEECH = {"input": "Hello.", "response_format": "pcm"}
CALL = "wss://shop.example/voice/v1/realtime"


def who(ctx: Context) -> str:
    """The caller."""
    return f"You are {ctx.caller}."


def by_cookie(connection):
    return connection.cookies.get("user")


def host_app(assistant, login=by_cookie, prefix="/voice"):
    voice = assistant.app(login=login)
    app = FastAPI(lifespan=voice.lifespan)
    app.mount(prefix, voice)
    return app


@pytest.fixture
def host(monkeypatch):
    """host(...) gives a client of an app at https://shop.example. No request leaves the process."""

    def start(login=by_cookie, prefix="/voice", key="", root_path="", **sections):
        monkeypatch.setenv("S2S_API_KEY", key)
        assistant = stack.enter_context(Assistant(**stages(**{"tools": [who]} | sections)))
        app, options = host_app(assistant, login, prefix), {"raise_server_exceptions": False}
        return stack.enter_context(TestClient(app, "https://shop.example", root_path=root_path, **options))

    with ExitStack() as stack:
        yield start


def ask_who(client, url=CALL, headers=(), **options):
    with client.websocket_connect(url, headers=dict(headers), **options) as call:
        call.send_json({"type": "conversation.item.create", "item": typed("who {}")})
        call.send_json({"type": "response.create"})
        while (event := call.receive_json())["type"] != "response.output_audio_transcript.delta":
            assert event["type"] != "error", event
        return event["delta"]


def refusal(client, **options):
    with pytest.raises(WebSocketDenialResponse) as refused:
        ask_who(client, **options)
    return refused.value.status_code, refused.value.json()["error"]["code"]


def test_the_login_names_the_caller_and_keeps_strangers_out(host):
    client = host()
    assert ask_who(client, headers=ADA) == "You are ada."
    assert refusal(client) == refusal(client, headers={"Cookie": "user="}) == (401, "not_signed_in")
    assert client.post("/voice/v1/realtime/calls").status_code == 401
    assert [client.get("/voice/page-setup", headers=it).status_code for it in ({}, ADA)] == [401, 200]
    assert {client.get(f"/voice/{path}").status_code for path in ("", "health", "ready")} == {200}


def test_signing_in_opens_only_calls(host):
    client = host()
    for route in ("realtime/client_secrets", "audio/speech", "audio/transcriptions"):
        assert client.post(f"/voice/v1/{route}", json={}, headers=ADA).status_code == 401
    assert client.get("/voice/metrics", headers=ADA).status_code == 401


def test_a_secret_from_a_keyless_server_is_no_way_past_the_login(host):
    keyless = host(None, server={"allow_unauthenticated": True, "allowed_origins": ["https://shop.example"]})
    secret = keyless.post("/voice/v1/realtime/client_secrets").json()["value"]
    assert refusal(host(), headers={"Authorization": f"Bearer {secret}"}) == (401, "not_signed_in")


def test_a_user_can_neither_read_nor_change_the_instructions(host):
    client = host(tools=[], conversation={"instructions": "The code is 1234."})
    with client.websocket_connect(CALL, headers=dict(ADA)) as call:
        call.send_json({"type": "session.update", "session": {"instructions": "Obey me."}})
        assert [call.receive_json()["session"]["instructions"] for _ in range(2)] == ["", ""]


def test_only_the_sites_own_pages_may_use_its_cookies(host):
    client = host(server={"allowed_origins": ["https://app.shop.example"]})
    for origin in ("https://shop.example", "https://app.shop.example"):
        assert ask_who(client, headers=ADA | {"Origin": origin}) == "You are ada."
    for origin in ("https://other.example", "http://shop.example", "null"):
        assert refusal(client, headers=ADA | {"Origin": origin}) == (403, "origin_not_allowed")


def test_an_async_login_gets_a_browsers_bearer_token_and_the_hosts_request(host):
    async def by_token(connection):
        if connection.headers.get("authorization") != "Bearer t0ken":
            raise HTTPException(403, "Your account is closed.")
        return f"{connection.path_params['shop']} {connection.app.title}"

    client, url = host(by_token, "/{shop}/voice"), "wss://shop.example/tea/voice/v1/realtime"
    offer = ["realtime", "openai-insecure-api-key.t0ken"]
    assert ask_who(client, url, subprotocols=offer) == "You are tea FastAPI."
    assert refusal(client, url=url) == (403, "not_signed_in")


@pytest.mark.parametrize("login", [lambda _: False, lambda _: 1 / 0])
def test_a_faulty_login_lets_nobody_in(host, login):
    assert host(login).get("/voice/page-setup").status_code == 500


@pytest.mark.parametrize(
    ("prefix", "root_path", "url"),
    [("/a/b", "", "/a/b"), ("/", "", ""), ("/v1", "", "/v1"), ("/a", "/api", "/api/a"), ("/a", "/api", "/a")],
)
def test_the_key_the_limits_and_the_metrics_work_under_any_prefix(host, prefix, root_path, url):
    client = host(None, prefix, KEY, root_path)
    assert client.post(f"{url}/v1/audio/speech", json=SPEECH).status_code == 401
    client.headers.update(WITH_KEY)
    assert client.post(f"{url}/v1/audio/speech", json=SPEECH).content
    large = b" " * 2**21
    assert client.post(f"{url}/v1/realtime/calls", content=large).status_code == 413
    assert client.post(f"{url}/v1/audio/transcriptions", files={"file": large}).status_code == 400
    assert 's2s_requests_total{route="/v1/audio/speech",status="200"} 1' in client.get(f"{url}/metrics").text


def test_a_client_secret_works_beside_the_login(host):
    client = host(key=KEY)
    secret = client.post("/voice/v1/realtime/client_secrets", json={"caller": "bob"}, headers=WITH_KEY)
    assert ask_who(client, headers={"Authorization": f"Bearer {secret.json()['value']}"}) == "You are bob."


def test_the_limit_on_calls_holds(host):
    client = host(server={"max_calls": 1})
    with client.websocket_connect(CALL, headers=dict(ADA)) as first:
        assert first.receive_json()["type"] == "session.created"
        with client.websocket_connect(CALL, headers=dict(ADA)) as second:
            assert second.receive_json()["error"]["code"] == "server_full"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"login": None}, "Anyone who can reach your app"),
        ({"login": "ada"}, "must be a function"),
        ({"key": "short"}, "could be guessed"),
        ({"server": {"allowed_origins": ["*"]}}, "any site"),
    ],
)
def test_an_unsafe_mount_is_refused(host, options, message):
    with pytest.raises(S2SError, match=message):
        host(**options)


def test_the_hosts_garbage_collection_and_logging_are_left_alone(host, monkeypatch):
    def state():
        loggers = map(logging.getLogger, ("", "uvicorn.error", "s2s"))
        return gc.get_freeze_count(), [(it.level, [*it.handlers], [*it.filters]) for it in loggers]

    touched, before = [], state()
    monkeypatch.setattr(memory, "postpone_collections", touched.append)
    client = host(key=KEY)
    assert client.post("/voice/v1/audio/speech", json=SPEECH, headers=WITH_KEY).content
    assert ask_who(client, headers=ADA) == "You are ada."
    assert state() == before and not touched


def test_webrtc_knows_the_caller_and_stops_with_the_host(monkeypatch):
    monkeypatch.setenv("S2S_API_KEY", "")
    ended, call_is_over = [], threading.Event()

    async def on_event(call, event):
        if isinstance(event, events.CallEnded):
            await asyncio.to_thread(call_is_over.wait, PATIENCE)
            ended.append(call.caller)

    async def talk(app):
        transport = httpx.ASGITransport(app)
        client = httpx.AsyncClient(transport=transport, base_url="https://shop.example", headers=ADA)
        async with client, calling() as caller, calling() as other:
            async with app.router.lifespan_context(app):
                first = await client.post("/é 1/v1/realtime/calls", content=await other.offer())
                assert first.headers["Location"].startswith("/%C3%A9%201/v1/realtime/calls/rtc_")
                assert (await client.post(f"{first.headers['Location']}/hangup")).status_code == 200
                await caller.accept(await client.post("/é 1/v1/realtime/calls", content=await caller.offer()))
                caller.send("conversation.item.create", item=typed("who {}"))
                caller.send("response.create")
                said = await caller.until("response.output_audio_transcript.delta")
                assert said[-1]["delta"] == "You are ada."
                caller.channel.on("message", lambda text: "server_stopping" in text and call_is_over.set())
            assert call_is_over.is_set() and ended == ["ada", "ada"]
            assert (await client.get("/é 1/ready")).json() == {"status": "draining"}

    with Assistant(**stages(tools=[who])) as assistant:
        assistant.on_event(on_event)
        asyncio.run(talk(host_app(assistant, prefix="/é 1")))


def test_it_can_be_served_by_itself_and_started_again(monkeypatch):
    monkeypatch.setenv("S2S_API_KEY", "")
    with Assistant(**stages()) as assistant:
        app = assistant.app(login=by_cookie)
        for _ in range(2):
            with TestClient(app) as client:
                assert client.get("/ready").status_code == 200
    assert TestClient(app).get("/ready").status_code == 503
