import json
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from s2s.audio import to_pcm16
from s2s.transports.speech import live
from tests.transports.speech.rig import tone
from tests.waiting import wait_until

START = {"type": "request.start"}
CANCEL = {"type": "response.cancel"}
AUDIO = {"encoding": "pcm_s16le", "sample_rate": 24_000, "channels": 1}


def append(sequence, text):
    return {"type": "input_text.append", "sequence": sequence, "text": text}


def end(sequence):
    return {"type": "input_text.end", "sequence": sequence}


class Client:
    def __init__(self, socket):
        self.socket, self.events, self.audio = socket, [], []

    def send(self, *events):
        for event in events:
            self.socket.send(json.dumps(event) if isinstance(event, dict) else event)
        return self

    def read(self, enough=lambda: False):
        """Until there is enough, or to the close, whose code it returns."""
        try:
            while not enough():
                message = self.socket.recv(30)
                if isinstance(message, bytes):
                    assert any(event["type"] == "response.started" for event in self.events)
                    self.audio.append(message)
                else:
                    self.events.append(json.loads(message))
        except ConnectionClosed as closed:
            return closed.rcvd and closed.rcvd.code

    def failure(self):
        code = self.read()
        return self.events[-1]["error"]["code"], code


@pytest.fixture
def dial(speech_server, tts):
    def dial(subprotocols=("nari.speech.v1",)):
        url = f"ws://{speech_server[0]}/v1/audio/speech/ws"
        socket = connect(url, subprotocols=subprotocols, proxy=None, close_timeout=0.1)
        return Client(stack.enter_context(socket))

    tts.takes_live_text = True
    with ExitStack() as stack:
        yield dial


def test_a_whole_request(dial, tts):
    client = dial().send({**START, "voice": "Ryan", "instruction": "Slowly.", "response_format": "pcm16"})
    client.send(append(0, "Hello wor")).read(lambda: client.audio)  # a word is spoken once it is whole
    assert client.send(append(1, "ld."), end(2)).read() == 1000
    id = client.events[2]["request_id"]
    ack = {"type": "input_text.ack", "event": "input_text.append", "request_id": id}
    assert client.events == [
        {"type": "session.created", "protocol": "nari.speech.v1", "audio": AUDIO},
        {"type": "request.configured"},
        {"type": "response.started", "request_id": id, "audio": AUDIO},
        {**ack, "sequence": 0},
        {**ack, "sequence": 1},
        {**ack, "sequence": 2, "event": "input_text.end"},
        {"type": "response.done", "request_id": id, "stop_reason": "stop", "audio_chunks": 20},
    ]
    assert b"".join(client.audio) == 2 * to_pcm16(tone(1))
    settings = tts.jobs[0].settings
    assert (tts.texts, settings.live_text, settings.style) == (["Hello", " world."], True, "Slowly.")


def test_other_handlers_get_clauses(dial, tts):
    tts.takes_live_text = False
    client = dial().send(START, append(0, "Good mor"), append(1, "ning. How a"))
    client.read(lambda: client.audio)
    assert client.send(append(2, "re you"), end(3)).read() == 1000
    assert [text.strip() for text in tts.texts] == ["Good morning.", "How are you"]
    assert not tts.jobs[0].settings.live_text


@pytest.mark.parametrize("sent", range(4))
def test_cancel_works_at_any_time(dial, tts, sent):
    client = dial().send(*[START, append(0, "pause here"), end(1)][:sent])
    client.read(lambda: sent < 2 or client.audio)
    assert client.send(CANCEL).read() == 1000
    assert (client.events[-1]["stop_reason"], client.events[-1]["audio_chunks"]) == (
        "cancelled",
        len(client.audio),
    )
    assert [job.cancelled for job in tts.jobs] == [True] * (sent >= 2)


def test_leaving_cancels(dial, tts):
    client = dial().send(START, append(0, "Hello there"))
    client.read(lambda: client.audio)
    client.socket.close()
    wait_until(lambda: tts.jobs[0].cancelled)


@pytest.mark.parametrize(
    ("events", "code", "close_code"),
    [
        (["{"], "invalid_request", 1008),
        ([b"{}"], "invalid_request", 1008),
        ([append(0, "Hi")], "invalid_request", 1008),
        ([START, START], "invalid_request", 1008),
        ([{**START, "voice": "nobody"}], "invalid_request", 1008),
        ([{**START, "response_format": "mp3"}], "invalid_request", 1008),
        ([START, {**CANCEL, "why": 1}], "invalid_request", 1008),
        ([START, append(0, "pause"), end(1), append(2, "more")], "invalid_request", 1008),
        ([START, append(1, "Hi")], "invalid_sequence", 1008),
        ([START, append(0, "a\0")], "invalid_text", 1008),
        ([{"type": "hello"}], "unknown_event", 1008),
        ([START, append(0, " "), end(1)], "empty_input", 1008),
        ([START, *(append(n, " ") for n in range(1025))], "too_many_input_events", 1008),
        ([START, append(0, "a" * 65_536)], "input_too_large", 1009),
        ([START, append(0, "a" * 40_000), append(1, "a" * 40_000)], "input_too_large", 1009),
        ([START, append(0, "busy now")], "overloaded", 1009),
        ([START, append(0, "break now")], "generation_failed", 1011),
    ],
)
def test_errors(dial, events, code, close_code):
    assert dial().send(*events).failure() == (code, close_code)


def test_the_subprotocol_is_required(dial):
    assert dial(None).read() == 1002


def test_while_loading(speech_server, dial):
    speech_server[1].tts = None
    assert dial().send(START).failure() == ("not_ready", 1013)


def test_the_limit_is_shared_with_http(dial, http):
    for client in [dial().send(START, append(0, "Hi there")) for _ in range(3)]:
        client.read(lambda client=client: client.audio)
    assert dial().send(START, append(0, "Hi there")).failure() == ("overloaded", 1009)
    assert http.post("/v1/audio/speech", json={"input": "Hi"}).status_code == 429


def test_text_after_the_speech_has_ended(dial, tts):
    client = dial().send(START, append(0, "last word"))
    client.read(lambda: len(client.audio) == 10)
    for sequence in range(1, 1000):  # the end of the audio is not announced
        seen = len(client.events)
        client.send(append(sequence, "more")).read(lambda seen=seen: len(client.events) > seen)
        if client.events[-1]["type"] == "error":
            break
    assert client.failure() == ("live_input_closed", 1000)


def test_only_open_input_times_out(dial, tts, monkeypatch):
    ended = dial().send(START, append(0, "pause here"))
    ended.read(lambda: ended.audio)
    monkeypatch.setattr(live, "INPUT_TIMEOUT_SECONDS", 0.1)
    ended.send(end(1)).read(lambda: ended.events[-1].get("event") == "input_text.end")
    assert dial().failure() == ("input_timeout", 1008)
    tts.go.set()
    assert (ended.read(), ended.events[-1]["stop_reason"]) == (1000, "stop")


def test_a_client_that_stops_reading_is_dropped(dial, tts, monkeypatch):
    monkeypatch.setattr(live, "SEND_TIMEOUT_SECONDS", 0.2)
    dial().send(START, append(0, "flood"), end(1))
    wait_until(lambda: tts.jobs and tts.jobs[0].cancelled)


@pytest.mark.parametrize("live_text", [True, False])
@pytest.mark.parametrize("last", [end(1), CANCEL])
def test_a_request_leaves_no_cycle(dial, tts, freed, live_text, last):
    tts.takes_live_text = live_text
    client = dial().send(START, append(0, "Hello there. And"))
    client.read(lambda: client.audio)
    assert client.send(last).read() == 1000
    freed()
