"""A SIP server of fake stages, and a telephone whose packets are written out here, with no library."""

import itertools
import re
import secrets
import socket
import struct
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from anyio.from_thread import BlockingPortal, start_blocking_portal

from s2s import events
from s2s.audio.formats import AudioFormat
from s2s.jobs.clock import SYSTEM_CLOCK
from s2s.transports.phone.sip.endpoint import Endpoint
from s2s_pipelines.config import load_config
from s2s_pipelines.server.models import Models
from s2s_pipelines.server.sip import open_sip
from tests.fakes import fake_overrides
from tests.waiting import wait_until

NUMBER = "+15550100123"
LAWS = {0: AudioFormat("mulaw", 8000), 8: AudioFormat("alaw", 8000)}
KEYS_TYPE = 96  # not the usual 101
QUICK = ["stt.delay_ms=0", "llm.delay_ms=0", "llm.token_ms=0", "tts.delay_ms=0"]


@dataclass
class Server:
    models: Models
    endpoint: Endpoint
    portal: BlockingPortal
    events: list

    @property
    def call(self):
        (line,) = self.models.calls
        return line.call

    def advance(self, seconds):
        """On the event loop, so that time does not jump in the middle of a step."""
        self.portal.call(self.endpoint._clock.advance, seconds)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def wait_for(self, kind, count=1):
        wait_until(lambda: len(self.seen(kind)) >= count)
        return self.seen(kind)[count - 1]

    def wait_until_empty(self):
        wait_until(lambda: not (len(self.endpoint) or len(self.models.calls) or self.models.assistant.calls))
        self.models.assistant.wait_for_closed_calls()  # one whose thread has yet to start is not in `calls`
        assert not self.seen(events.Fault)


@contextmanager
def sip_server(*overrides, clock=SYSTEM_CLOCK, on_call=None):
    """`clock` times SIP and RTP, and not the conversation."""
    code = {"on_call": on_call} if on_call else {}
    config = load_config("cpu", fake_overrides(*QUICK, "phone.sip.port=0", *overrides), code=code)
    models, seen = Models(config), []
    with ExitStack() as stack:
        stack.callback(models.close)
        models.load()
        models.assistant.on_event(lambda call, event: seen.append(event))
        portal = stack.enter_context(start_blocking_portal())
        endpoint = open_sip(config.phone.sip, models, clock)
        stack.enter_context(portal.wrap_async_context_manager(endpoint.serving()))
        stack.callback(portal.call, lambda: [call.stop() for call in list(endpoint._calls.values())])
        yield Server(models, endpoint, portal, seen)


class Message:
    def __init__(self, data):
        head, _, self.body = data.decode().partition("\r\n\r\n")
        self.first, *lines = head.split("\r\n")
        self.headers = [tuple(line.split(": ", 1)) for line in lines]
        self.status = int(self.first.split()[1]) if self.first.startswith("SIP/") else None

    def all(self, name):
        return [value for each, value in self.headers if each == name]

    def __getitem__(self, name):
        return self.all(name)[0]


def udp(host="127.0.0.1"):
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    bound.bind((host, 0))
    bound.settimeout(20)
    return bound


def waiting(receiver):
    """The packets that have already arrived."""
    receiver.setblocking(False)
    try:
        while True:
            yield receiver.recv(65536)
    except BlockingIOError:
        receiver.settimeout(20)


class Phone:
    def __init__(self, port, host="127.0.0.1", server_host="127.0.0.1"):
        self.host, self.server = host, (server_host, port)
        self.sip, self.rtp = udp(host), udp(host)
        self.address = f"{f'[{host}]' if ':' in host else host}:{self.sip.getsockname()[1]}"
        self.call_id, self.to, self.sequence = secrets.token_hex(8), "<sip:clinic@s2s.test>", 0
        self.law, self.media, self.timestamp, self.numbers = 0, None, 2**32 - 800, itertools.count(2**16 - 5)

    def close(self):
        self.sip.close()
        self.rtp.close()

    def sdp(self, laws="0 8", direction="sendrecv", host=None):
        address = f"IN IP{6 if ':' in self.host else 4} {host or self.host}"
        return (
            f"v=0\r\no=- 1 1 {address}\r\ns=-\r\nc={address}\r\nt=0 0\r\n"
            f"m=audio {self.rtp.getsockname()[1]} RTP/AVP {laws} {KEYS_TYPE}\r\n"
            f"a=rtpmap:{KEYS_TYPE} telephone-event/8000\r\na={direction}\r\n"
        )

    def packet(self, method, body="", **headers):
        self.sequence += method not in ("ACK", "CANCEL")
        headers = {
            "Via": f"SIP/2.0/UDP {self.address};branch=z9hG4bK{self.call_id}{self.sequence}",
            "From": f'"Ann" <sip:{NUMBER}@pbx.test>;tag=ann',
            "To": self.to,
            "Call-ID": self.call_id,
            "CSeq": f"{self.sequence} {method}",
            "Contact": f"<sip:ann@{self.address}>",
            "Content-Type": "application/sdp",
            "Content-Length": len(body),
        } | {name.replace("_", "-"): value for name, value in headers.items()}
        lines = [
            f"{method} sip:clinic@s2s.test SIP/2.0",
            *(f"{key}: {value}" for key, value in headers.items()),
        ]
        return "\r\n".join([*lines, "", body]).encode()

    def send(self, method, body="", **headers):
        self.sip.sendto(data := self.packet(method, body, **headers), self.server)
        return data

    def receive(self, is_wanted):
        while not is_wanted(message := Message(self.sip.recv(65536))):
            pass
        return message

    def response(self, method):
        wanted = f"{self.sequence} {method}"
        return self.receive(lambda message: (message.status or 0) >= 200 and message["CSeq"] == wanted)

    def ask(self, method, body="", **headers):
        self.send(method, body, **headers)
        return self.response(method)

    def invite(self, sdp=None, ack="", **headers):
        """`ack` is the body of the ACK, or None to send none."""
        response = self.ask("INVITE", self.sdp() if sdp is None else sdp, **headers)
        if response.status == 200:
            self.to = response["To"]
            port, law = re.search(r"m=audio (\d+) RTP/AVP (\d+)", response.body).groups()
            self.media, self.law = (self.server[0], int(port)), int(law)
        if ack is not None:
            self.send("ACK", ack, To=response["To"])
        return response

    def sync(self):
        """Returns the messages so far, once the server has read all of ours."""
        self.send("OPTIONS", Call_ID=(mark := secrets.token_hex(8)), To="<sip:s2s.test>")
        self.sequence -= 1
        earlier = []
        while (message := Message(self.sip.recv(65536)))["Call-ID"] != mark:
            earlier.append(message)
        return earlier

    def expect(self, method, status=200):
        """Wait for a request from the server, and answer it."""
        request = self.receive(lambda message: message.first.startswith(method))
        if status:
            copied = [f"{name}: {request[name]}" for name in ("Via", "From", "To", "Call-ID", "CSeq")]
            self.sip.sendto("\r\n".join([f"SIP/2.0 {status} Fine", *copied, "", ""]).encode(), self.server)
        return request

    def send_rtp(self, payload_type, payload, sender=None):
        header = struct.pack(
            "!BBHII", 0x80, payload_type, next(self.numbers) % 2**16, self.timestamp % 2**32, 7
        )
        (sender or self.rtp).sendto(header + payload, self.media)

    def speak(self, *clips):
        """Faster than real time, in packets of 100 ms."""
        data = b"".join(LAWS[self.law].encode(clip.samples) for clip in clips)
        for start in range(0, len(data), 800):
            self.send_rtp(self.law, piece := data[start : start + 800])
            self.timestamp += len(piece)

    def press(self, keys, sender=None):
        for key in keys:
            for end, duration in [(0, 160), (0, 320), *[(0x80, 480)] * 3]:
                self.send_rtp(
                    KEYS_TYPE, struct.pack("!BBH", "0123456789*#".index(key), end, duration), sender
                )
            self.timestamp += 800

    def sound(self):
        """The samples of the next stretch of sound, up to a silent packet."""
        frames = map(decode, iter(partial(self.rtp.recv, 2048), None))
        return np.concatenate(list(itertools.takewhile(is_loud, itertools.dropwhile(is_quiet, frames))))


def decode(packet):
    return LAWS[packet[1] & 0x7F].decode(packet[12:]).samples


def is_loud(samples):
    return np.abs(samples).max() > 0.05


def is_quiet(samples):
    return not is_loud(samples)
