"""A Realtime session over WebRTC: audio on the tracks, events on the client's data channel."""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from fractions import Fraction

import aioice.ice
import av
from aiortc import (
    MediaStreamTrack,
    RTCConfiguration,
    RTCDataChannel,
    RTCIceServer,
    RTCPeerConnection,
    RTCRtpReceiver,
    RTCRtpSender,
    RTCSessionDescription,
)
from aiortc.jitterbuffer import JitterFrame
from aiortc.rtp import RtpPacket

from s2s.audio.formats import AudioFormat
from s2s.errors import Overloaded, S2SError
from s2s.messages import Samples
from s2s.transports.line import MAX_UNSENT_BYTES, HangUpReason
from s2s.transports.pacing import RATE
from s2s.transports.realtime.announcer import encode_error
from s2s.transports.realtime.session import Connect
from s2s.transports.reordering import Reorderer
from s2s.transports.ticker import shared_ticker

FRAME = RATE // 50  # 20 ms
_DECODED = AudioFormat("pcm16", 48_000)  # what the Opus decoder gives
_RTP_TIME_BASE = Fraction(1, _DECODED.rate)  # aiortc is slow to convert from any other
_JITTER_BUFFER = 0.06  # seconds; a browser is taken to hide a packet that is less late than this
# Seconds without a packet. A browser that sends no audio still sends a report every 5 or so.
PEER_TIMEOUT = 15.0
MAX_OFFER_CHARS = 32_768  # a browser's has about 2,000. aiortc takes quadratic time over some lines
MAX_WAITING_EVENTS = 1024
MAX_WAITING_CHARS = 4 * 2**20

_interface_addresses = aioice.ice.get_host_addresses


def _host_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    """aioice never offers loopback and has no setting for it, so an offline machine could take no call."""
    return [*(_interface_addresses(use_ipv4, False) or ["127.0.0.1"]), *_interface_addresses(False, use_ipv6)]


def _is_not_hang_up_noise(record: logging.LogRecord) -> bool:
    """aiortc leaves tasks to send to a peer who has gone, and asyncio reports each with a traceback."""
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, ConnectionError) and "Cannot send encrypted data" in str(error))


aioice.ice.get_host_addresses = _host_addresses
logging.getLogger("asyncio").addFilter(_is_not_hang_up_noise)


class PacketOrder(Reorderer[RtpPacket]):
    """Replaces aiortc's jitter buffer, which holds 80 ms of audio and stalls 260 ms on a loss.

    A packet goes to `deliver` and not back to aiortc, whose decoder costs two thread hops for each one.
    """

    def install(self, receiver: RTCRtpReceiver) -> None:
        receiver._RTCRtpReceiver__jitter_buffer = self  # type: ignore[attr-defined]

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[JitterFrame]]:
        self.put(packet.sequence_number, packet)
        return False, []


class Microphone:
    """Decodes the packets. Turns are timed in samples, so what was lost or damaged becomes silence."""

    def __init__(self, hear: Callable[[bytes, AudioFormat], object]) -> None:
        self._hear = hear
        self._codec = av.CodecContext.create("libopus", "r")
        self._codec.layout = "mono"
        self._expected: int | None = None

    def take(self, packet: RtpPacket) -> None:
        try:  # an empty one is padding, and would end the decoder's stream
            frames = self._codec.decode(av.Packet(packet.payload)) if packet.payload else []
        except av.FFmpegError:
            return
        for frame in frames:
            lost = 0 if self._expected is None else (packet.timestamp - self._expected) % 2**32
            if 0 < lost < 2**31:
                self._hear(bytes(2 * min(lost, _DECODED.rate)), _DECODED)
            self._expected = packet.timestamp + frame.samples
            self._hear(bytes(memoryview(frame.planes[0])[: 2 * frame.samples]), _DECODED)


class SpeakerTrack(MediaStreamTrack):
    """Opus packets of 20 ms, paced from a fixed origin so that error does not add up.

    Encoding here spares aiortc's resampling to stereo, its level meter and a thread hop for each frame.
    """

    kind = "audio"

    def __init__(
        self,
        read: Callable[[int, bool], Samples],
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        super().__init__()
        self._read = read
        self._clock, self._sleep = clock, sleep
        self._origin: float | None = None
        self._position = self._silent_frames = 0
        self._behind = False
        self._codec = av.CodecContext.create("libopus", "w")
        self._codec.sample_rate, self._codec.layout, self._codec.format = RATE, "mono", "flt"
        self._codec.bit_rate = 64_000
        self._codec.options = {"application": "lowdelay", "compression_level": "5"}

    async def recv(self) -> "av.Packet[av.AudioStream]":
        if self._origin is None:
            self._origin = self._clock()
        due = self._origin + self._position / RATE
        await self._sleep(max(due - self._clock(), 0))
        late = self._clock() - due
        if late > 0.2:  # a burst to catch up would stay in the far end's buffer as delay
            self._position += int(late * RATE) // FRAME * FRAME
        was_behind, self._behind = self._behind, late > _JITTER_BUFFER
        packet = self._encode(self._read(FRAME, self._behind and not was_behind))
        packet.pts, packet.time_base = self._position * _DECODED.rate // RATE, _RTP_TIME_BASE
        self._position += FRAME
        return packet

    def _encode(self, samples: Samples) -> "av.Packet[av.AudioStream]":
        self._silent_frames = 0 if samples.any() else self._silent_frames + 1
        if self._silent_frames <= 5:  # after that the codec's output is silent, so its packet is reused
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate = RATE
            (self._packet,) = self._codec.encode(frame)
        return self._packet


class WebRTCCall:
    """One peer. Await `answer`, and then `run` until the call is over."""

    has_audio_track = True

    def __init__(self, connect: Connect, ice_servers: Sequence[RTCIceServer] = ()) -> None:
        self._channel: RTCDataChannel | None = None
        self._early_events: deque[str] = deque(maxlen=256)  # events from before the channel opened
        self._inbox: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._inbox_chars = 0
        self._ended = asyncio.Event()
        self.session = connect(self)
        self._line = self.session.line
        # An empty list means no STUN; None would mean Google's.
        self._peer = RTCPeerConnection(RTCConfiguration(iceServers=list(ice_servers)))
        self._peer.on("datachannel", self._on_channel)
        self._peer.on("connectionstatechange", self._on_state)
        track = SpeakerTrack(self._line.call.speaker.read, sleep=shared_ticker().sleep)
        self._audio = self._peer.addTransceiver(track)
        codecs = RTCRtpSender.getCapabilities("audio").codecs
        self._audio.setCodecPreferences([codec for codec in codecs if codec.mimeType == "audio/opus"])
        PacketOrder(Microphone(self._hear).take).install(self._audio.receiver)

    async def answer(self, offer: str) -> str:
        """An offer that cannot be answered ends the call."""
        # Resolving a browser's .local names takes multicast and up to a second. Its own connectivity
        # checks reveal the same addresses, provided that ICE is left waiting for more candidates.
        offer = re.sub(r"(?m)^a=(candidate:.*\.local .*|end-of-candidates\r?)\n?", "", offer)
        try:
            if len(offer) > MAX_OFFER_CHARS:
                raise ValueError(f"it may hold at most {MAX_OFFER_CHARS:,} characters")
            media = sorted(re.findall(r"(?m)^m=(\w+)", offer))
            if media not in (["audio"], ["application", "audio"]) or "opus/48000" not in offer.lower():
                raise ValueError("it must hold one Opus audio track, and may hold a data channel")
            await self._peer.setRemoteDescription(RTCSessionDescription(offer, "offer"))
            await self._peer.setLocalDescription(await self._peer.createAnswer())
        except Exception as error:  # aiortc's parser raises whatever the text leads it to
            await self.close()
            raise S2SError(f"The SDP offer cannot be used: {str(error) or 'it is malformed'}.") from error
        return self._peer.localDescription.sdp

    async def run(self) -> None:
        tasks = [asyncio.create_task(self._hang_up_if_silent()), asyncio.create_task(self._read())]
        try:
            await self._ended.wait()
        finally:
            for task in tasks:
                task.cancel()
            await self.close()

    def send(self, message: str) -> None:
        if self._channel is None:
            self._early_events.append(message)
        elif self._channel.bufferedAmount > MAX_UNSENT_BYTES:
            self._line.hang_up()
        elif self._channel.readyState == "open":
            try:
                self._channel.send(message)
            except ValueError as error:  # larger than the client's SDP allows
                self._channel.send(encode_error("message_too_large", str(error), ours=True))

    def disconnect(self) -> None:
        self._ended.set()

    async def close(self) -> None:
        self._line.hang_up()
        for _ in range(20):  # its last event may say why
            if self._channel and self._channel.readyState == "open" and self._channel.bufferedAmount:
                await asyncio.sleep(0.01)
        await self._peer.close()

    def _hear(self, pcm16: bytes, format: AudioFormat) -> None:
        try:
            self._line.hear(pcm16, format)
        except Overloaded as error:  # a track has no event to refuse, and cannot be asked to slow down
            self._line.hang_up(HangUpReason("rate_limit_exceeded", str(error)))

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if self._channel is None:
            self._channel = channel
            channel.on("message", self._on_message)
            channel.on("close", self._line.hang_up)
            while self._early_events:
                self.send(self._early_events.popleft())

    def _on_message(self, message: str | bytes) -> None:
        self._inbox_chars += len(message)
        if self._inbox.qsize() < MAX_WAITING_EVENTS and self._inbox_chars <= MAX_WAITING_CHARS:
            self._inbox.put_nowait(message)
        else:  # aiortc cannot ask a channel to slow down
            reason = "Events are coming faster than they can be handled."
            self._line.hang_up(HangUpReason("rate_limit_exceeded", reason))

    async def _read(self) -> None:
        try:
            while True:
                message = await self._inbox.get()
                self._inbox_chars -= len(message)
                await self.session.receive(message)
        finally:
            self._line.hang_up()

    def _on_state(self) -> None:
        if self._peer.connectionState == "connected":
            self.session.greet()
        elif self._peer.connectionState in ("failed", "closed"):
            self._line.hang_up()

    async def _hang_up_if_silent(self) -> None:
        """End a call whose peer never came or has vanished, which ICE notices late or never."""
        count, last_heard = 0, time.monotonic()
        while time.monotonic() - last_heard < PEER_TIMEOUT:
            await asyncio.sleep(PEER_TIMEOUT / 15)
            report = await self._audio.receiver.getStats()
            received = sum(stats.packetsReceived for stats in report.values() if stats.type == "transport")
            if received != count:
                count, last_heard = received, time.monotonic()
        self._line.hang_up()
