"""How many callers one server holds. Linux only; the server and its callers share two cores.

    s2s say "What is the weather like today?" --output question.wav
    python scripts/benchmarks/callers.py question.wav 2>server.log

The STT, LLM and TTS only take a fixed time; Silero and the text turn stage are real. Each caller keeps a
microphone open, and says the recording every few seconds, from a moment of its own. A count passes when
every turn is answered, p95 voice-to-voice is within 1.3 times a single caller's median, no reply has an
underrun, and the server's peak memory has grown by under 15 MB a call.
"""

import argparse
import asyncio
import gc
import os
import re
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import av
import httpx
import numpy as np
import uvloop
from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from s2s.audio import resample, silence
from s2s.transports.local.files import read_audio
from s2s.transports.realtime.webrtc import PacketOrder, SpeakerTrack
from s2s_pipelines.bench.call_client import FRAME, RATE, Target, dial
from s2s_pipelines.bench.call_clips import Clip
from s2s_pipelines.bench.child_server import child_server
from s2s_pipelines.bench.stages import REPLY
from s2s_pipelines.config import load_config

REPLY_SECONDS = 4.0
SLACK_SECONDS = 1.5  # of each turn, for the wait before the reply and a breath after it
JITTER = 2 * FRAME  # with the frame itself, the 60 ms that a WebSocket client is sent ahead
GAP = RATE // 1000  # the reply is one unbroken hum, so a millisecond of silence in it is an underrun
AUDIBLE = 0.01
HEADING = "callers  p50 ms  p95 ms  p95/lone  lost turns  underruns  MB a call  server CPU  callers' CPU"


class RtcCaller:
    """Like the WebSocket's `Caller`: `now` gives the position in `said` and `heard`."""

    def __init__(self):
        self.said = self.heard = silence(0)
        self._origin, self._sent, self._due = time.monotonic(), None, 0
        self._codec = av.CodecContext.create("libopus", "r")
        self._codec.layout = "mono"

    @property
    def now(self):
        return time.monotonic() - self._origin

    def microphone(self, count, late):
        """The frame that has just ended."""
        self._sent = round(self.now * RATE) if self._sent is None else self._sent + count
        frame = self.said[max(0, self._sent - count) : self._sent]
        return frame if len(frame) == count else silence(count)

    def speaker(self, packet):
        """A jitter buffer that settles in silence, as a browser's does."""
        (frame,) = self._codec.decode(av.Packet(packet.payload))
        samples, position = frame.to_ndarray()[0, ::2] / np.float32(32768), round(self.now * RATE)
        if position > self._due or not (np.abs(samples) > AUDIBLE).any():
            self._due = position + JITTER
        place = self.heard[self._due : self._due + len(samples)]
        place[:] = samples[: len(place)]
        self._due += len(samples)


@asynccontextmanager
async def over_webrtc(server):
    caller, peer = RtcCaller(), RTCPeerConnection(RTCConfiguration(iceServers=[]))
    receiver = peer.addTransceiver(SpeakerTrack(caller.microphone)).receiver
    PacketOrder(caller.speaker).install(receiver)
    opened = asyncio.Event()
    peer.createDataChannel("oai-events").on("open", opened.set)
    await peer.setLocalDescription(await peer.createOffer())
    answer = await asyncio.to_thread(
        httpx.post,
        f"http://{server.address}/v1/realtime/calls",
        content=peer.localDescription.sdp,
        headers={"Authorization": f"Bearer {server.key}", "Content-Type": "application/sdp"},
        trust_env=False,
        timeout=30,
    )
    await peer.setRemoteDescription(RTCSessionDescription(answer.raise_for_status().text, "answer"))
    try:
        await asyncio.wait_for(opened.wait(), 30)
        yield caller
    finally:
        await peer.close()


def over_websocket(server):
    return dial(Target(f"ws://{server.address}/v1/realtime", server.key))


async def run_callers(server, connect, count, clip, turns):
    """Each turn's voice-to-voice in ms, the underruns, and the cores that the server and the callers used."""
    period = round((clip.seconds + REPLY_SECONDS + SLACK_SECONDS) * RATE)
    speech = np.tile(np.pad(clip.samples, (0, period - len(clip.samples))), turns)
    offsets = np.random.default_rng(0).integers(0, period if count > 1 else 1, count)
    connected, finished = asyncio.Barrier(count + 1), asyncio.Barrier(count + 1)

    async def call(offset):
        async with connect(server) as caller:
            await connected.wait()
            start = round((caller.now + 1) * RATE) + offset
            caller.said, caller.heard = (
                silence(start + len(speech)),
                silence(start + len(speech) + 2 * period),
            )
            caller.said[start:] = speech
            await finished.wait()
        return caller.heard[start : start + len(speech)]

    async with asyncio.TaskGroup() as group:
        calls = [group.create_task(call(offset)) for offset in offsets]
        await connected.wait()
        await asyncio.sleep(1)
        before, seconds = cpu_seconds(server.pid, "self"), (offsets.max() + len(speech)) / RATE
        await asyncio.sleep(seconds)
        cores = (cpu_seconds(server.pid, "self") - before) / seconds
        await finished.wait()

    latencies, underruns = [], 0
    for turn in (turn for call in calls for turn in call.result().reshape(turns, period)):
        sounds = np.flatnonzero(np.abs(turn) > AUDIBLE)
        whole = len(sounds) and sounds[-1] - sounds[0] > (REPLY_SECONDS - 0.1) * RATE
        latencies.append((sounds[0] / RATE - clip.voiced[1]) * 1000 if whole else np.inf)
        inside = sounds[(sounds > sounds[0] + FRAME) & (sounds < sounds[-1] - FRAME)] if whole else sounds
        underruns += int(np.count_nonzero(np.diff(inside) > GAP))  # Opus rings at the two ends
    return np.array(latencies), underruns, cores


def cpu_seconds(*processes):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in processes]
    return np.array([int(stat[11]) + int(stat[12]) for stat in fields]) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid, kind):
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def measure(connect, count, clip, arguments, baseline=None):
    """Prints a row; returns the median and whether it passes. A new server resets the peak memory."""
    stages = [f"{name}.type=s2s_pipelines.bench.stages:Fixed{name.upper()}" for name in ("stt", "llm", "tts")]
    stages += [
        "turn.type=text",
        f"tts.chars_per_second={len(REPLY) / REPLY_SECONDS}",
        "server.max_calls=9999",
    ]
    with child_server(load_config("cpu", stages + arguments.set)) as server:
        idle = memory_mb(server.pid, "VmRSS")
        gc.collect()
        gc.disable()  # a collection would stall every caller's speaker
        try:
            latencies, underruns, cores = uvloop.run(
                run_callers(server, connect, count, clip, arguments.turns)
            )
        except ExceptionGroup as errors:
            print(f"{count:7}  fails: {errors.exceptions[0]!r:.200}", flush=True)
            return np.inf, False
        memory = (memory_mb(server.pid, "VmHWM") - idle) / count
    p50, p95 = np.percentile(latencies, [50, 95], method="higher")
    baseline, lost = baseline or p50, np.count_nonzero(~((latencies > 0) & np.isfinite(latencies)))
    holds = p95 <= 1.3 * baseline and not lost and not underruns and (count == 1 or memory < 15)
    print(
        f"{count:7}{p50:8.0f}{p95:8.0f}{p95 / baseline:10.2f}{lost:12}{underruns:11}{memory:11.1f}"
        f"{cores[0]:12.0%}{cores[1]:14.0%}  {'holds' if holds else 'fails'}",
        flush=True,
    )
    return p50, holds


def search(name, connect, count, clip, arguments):
    """Doubles the count until it fails, and then halves the gap until that is within a tenth."""
    print(f"\n{name}\n{HEADING}")
    baseline, holds = measure(connect, 1, clip, arguments)
    if not holds:
        sys.exit("A single caller fails. Is the machine busy, or has the recording a pause in it?")
    most, too_many = 1, np.inf
    while too_many - most > max(1, most // 10):
        if measure(connect, count, clip, arguments, baseline)[1]:
            most = count
        else:
            too_many = count
        if arguments.once:
            return
        count = 2 * most if too_many == np.inf else (most + too_many) // 2
    print(f"{name}: {most} callers hold, and {too_many} do not.", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recording", type=Path, help="one short sentence, with no pause in it")
    for name, first in {"websocket": 24, "webrtc": 12}.items():
        parser.add_argument(f"--{name}", type=int, default=first, help="the first count to try; 0 skips it")
    parser.add_argument("--turns", type=int, default=3, help="for each caller")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for the server")
    parser.add_argument("--once", action="store_true", help="try the first count and no other")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.webrtc and not arguments.isolated:  # aiortc would offer and probe every interface
        script = 'ip link set lo up && exec "$@"'
        again = [sys.executable, *sys.argv, "--isolated"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", *again])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    clip = Clip(resample(read_audio(arguments.recording), RATE).samples, {})
    if arguments.websocket:
        search("WebSocket", over_websocket, arguments.websocket, clip, arguments)
    if arguments.webrtc:
        search("WebRTC", over_webrtc, arguments.webrtc, clip, arguments)


if __name__ == "__main__":
    main()
