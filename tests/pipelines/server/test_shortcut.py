"""Short messages skip a WebSocket's queues, but never overtake what waits in them."""

import asyncio
import base64
import json

import pytest
from websockets.frames import Frame, Opcode

from s2s.transports.realtime.session import Session
from s2s.transports.realtime.setup import Setup
from s2s.transports.realtime.websocket import WebSocketCall
from tests.pipelines.server.clients import of_type


def append(milliseconds):
    audio = base64.b64encode(bytes(48 * milliseconds)).decode()
    return {"type": "input_audio_buffer.append", "audio": audio}


def test_audio_and_commands_that_arrive_together_keep_their_order(brief):
    commit = {"type": "input_audio_buffer.commit"}
    events = [append(20), append(1000), append(20), commit, append(20), append(1000), append(20), commit]
    frames = [Frame(Opcode.TEXT, json.dumps(event).encode()).serialize(mask=True) for event in events]
    with brief.dial() as client:
        client.detect(None)
        line, seen = list(brief.models.calls)[-1], []
        line.hear = lambda data, format: seen.append(len(data) // 48)
        line.send = lambda command, *_: seen.append(type(command).__name__)
        client.socket.socket.sendall(b"".join(frames))
        client.send("no.such.event")
        client.error()
    assert [it for it in seen if it != "Notify"] == [20, 1000, 20, "Commit"] * 2


@pytest.mark.parametrize("audio", ["AA==", "!!!!"], ids=["half a sample", "not base64"])
def test_bad_audio_in_a_short_message_is_refused_once(brief, audio):
    with brief.dial() as client:
        client.send("input_audio_buffer.append", audio=audio, event_id="mine")
        assert client.error()["event_id"] == "mine"
        client.send("session.update", session={})
        assert not of_type(client.until("session.updated"), "error")


def test_once_a_message_has_had_to_wait_later_ones_queue_behind_it(brief):
    class Socket:
        def __init__(self):
            self.full, self.sent = False, []

        def offer_messages_to(self, take):
            pass

        def send_now(self, message):
            if not self.full:
                self.sent.append(message)
            return not self.full

        async def write(self, message):
            self.sent.append(message)

        async def messages(self):
            yield await asyncio.Future()

    async def send():
        call = WebSocketCall(lambda peer: Session(Setup.of(brief.models.assistant), peer), socket := Socket())
        for message, socket.full in {"first": False, "second": True, "third": False}.items():
            call.send(message)
        at_once = socket.sent[1:]
        call.session.line.hang_up()
        await call.run(socket.messages(), socket.write)
        return at_once, socket.sent[1:]

    assert asyncio.run(send()) == (["first"], ["first", "second", "third"])
