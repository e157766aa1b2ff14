"""A soak test: does a server leak threads, file descriptors or memory? Linux only.

    python scripts/benchmarks/soak.py [--calls 1000] [--turns 1000] 2>server.log

One `s2s serve` takes many WebSocket calls, eight at a time, each cut off with a TCP reset at a seeded random
moment. Then it holds one long call, in which every fifth reply is talked over. Silero and the text turn stage
are real; the STT, LLM and TTS only take a fixed time. Speech is uploaded faster than real time.

Threads and file descriptors must return to their level before the first call, and resident memory and
its peak must grow by under 5% after the warm-up, which is the first tenth of the calls.
"""

import argparse
import asyncio
import base64
import json
import random
import re
import socket
import struct
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from websockets.asyncio.client import connect

from s2s.audio import resample, to_pcm16
from s2s.call.apology import recording
from s2s_pipelines.bench.child_server import child_server
from s2s_pipelines.config import load_config

AT_ONCE = 8
TIMEOUT = 60
RATE = 24_000
TURN_SECONDS = 0.25  # at the least, to stay within the server's limit on the pace of audio
FIXED = "s2s_pipelines.bench.stages:Fixed"
STAGES = {
    "turn": "text",
    "stt": {"type": f"{FIXED}STT", "delay_ms": 10},
    "llm": {
        "type": f"{FIXED}LLM",
        "delay_ms": 10,
        "token_ms": 1,
        "text": "It is mild today. Expect some rain.",
    },
    "tts": {"type": f"{FIXED}TTS", "delay_ms": 10, "chars_per_second": 200},
}
MOMENTS = [  # of a hang-up: just after this event
    None,
    "session.created",
    "input_audio_buffer.speech_started",
    "input_audio_buffer.committed",
    "response.output_audio.delta",
    "response.done",
]


class Usage(NamedTuple):
    threads: int
    descriptors: int
    megabytes: float
    peak: float


def usage(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    threads, *sizes = (int(re.search(rf"{key}:\s*(\d+)", status)[1]) for key in ("Threads", "VmRSS", "VmHWM"))
    return Usage(
        threads, len(list(Path(f"/proc/{pid}/fd").iterdir())), *(size * 1024 / 1e6 for size in sizes)
    )


async def settled(pid, start):
    """The resource usage once it is back where it started, or after a timeout."""
    deadline = time.monotonic() + TIMEOUT / 2
    while not has_returned(now := usage(pid), start) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    return now


def has_returned(now, start):
    return now.threads <= start.threads and now.descriptors <= start.descriptors


def utterance():
    """Speech, and silence enough to end its turn, as events of 200 ms."""
    audio = to_pcm16(resample(recording(), RATE).samples[: RATE * 3 // 5]) + bytes(RATE * 3 // 5 * 2)
    chunks = (audio[start : start + RATE * 2 // 5] for start in range(0, len(audio), RATE * 2 // 5))
    kind = "input_audio_buffer.append"
    return [json.dumps({"type": kind, "audio": base64.b64encode(chunk).decode()}) for chunk in chunks]


class Client:
    def __init__(self, connection):
        self.connection, self.endings = connection, Counter()

    @classmethod
    async def dial(cls, server):
        url, headers = f"ws://{server.address}/v1/realtime", {"Authorization": f"Bearer {server.key}"}
        return cls(
            await connect(url, additional_headers=headers, compression=None, max_queue=None, proxy=None)
        )

    async def say(self, messages):
        for message in messages:
            await self.connection.send(message)

    async def until(self, kind):
        async with asyncio.timeout(TIMEOUT):
            while True:
                event = json.loads(await self.connection.recv())
                if event["type"] == "error":
                    raise RuntimeError(event["error"]["message"])
                if event["type"] == "response.done":
                    if error := (event["response"]["status_details"] or {}).get("error"):
                        raise RuntimeError(error["message"])
                    self.endings[event["response"]["status"]] += 1
                if event["type"] == kind:
                    return

    def reset(self):
        transport = self.connection.transport
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        transport.abort()


async def brief_calls(server, seeds, speech):
    async def caller():
        for seed in waiting:
            rng, client = random.Random(seed), await Client.dial(server)
            if moment := rng.choice(MOMENTS):
                await client.say(speech[:3] if moment.endswith("started") else speech)
                await client.until(moment)
                await asyncio.sleep(rng.uniform(0, 0.02))
            client.reset()

    waiting = iter(seeds)
    await asyncio.gather(*(caller() for _ in range(AT_ONCE)))


async def long_call(server, turns, speech, report):
    client, began = await Client.dial(server), time.monotonic()
    for turn in range(1, turns + 1):
        if turn % 5 != 2:  # that one interrupts
            await asyncio.sleep(began + turn * TURN_SECONDS - time.monotonic())
        await client.say(speech)
        await client.until("response.created")
        await client.until(
            "response.output_audio.delta" if turn % 5 == 1 and turn < turns else "response.done"
        )
        if turn in (turns // 10, turns):
            report(f"In the long call, at turn {turn}", usage(server.pid))
    client.reset()
    if client.endings.total() != turns:
        raise RuntimeError(f"{turns} turns had {client.endings.total()} replies.")
    return client.endings


async def soak(server, calls, turns):
    def report(when, now):
        print(
            f"{when:<34}{now.threads:>8}{now.descriptors:>13}{now.megabytes:>8.1f}{now.peak:>9.1f}",
            flush=True,
        )
        return now

    speech, warm_up = utterance(), calls // 10
    print(f"{'':<34} threads  descriptors      MB  peak MB")
    await asyncio.sleep(1)  # for the loading thread and the readiness probe to go
    start = report("Before any call", usage(server.pid))
    await brief_calls(server, range(warm_up), speech)
    warm = report(f"After {warm_up} calls (warm)", await settled(server.pid, start))
    await brief_calls(server, range(warm_up, calls), speech)
    ends = [report(f"After {calls} calls", await settled(server.pid, start))]
    endings = await long_call(server, turns, speech, report)
    ends.append(report("After the long call", await settled(server.pid, start)))
    print(f"The long call's replies: {dict(endings)}")
    growth = max(max(end.megabytes / warm.megabytes, end.peak / warm.peak) for end in ends) - 1
    return all(has_returned(end, start) for end in ends), growth


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--ignore-memory", action="store_true", help="for a run too short to warm up")
    arguments = parser.parse_args()
    with child_server(load_config("cpu", code=STAGES)) as server:
        back, growth = asyncio.run(soak(server, arguments.calls, arguments.turns))
    print(f"Threads and descriptors {'returned' if back else 'DID NOT return'} to their starting level.")
    print(f"Memory grew by {growth:.1%} after the warm-up (target: under 5%).")
    sys.exit(not back or (growth >= 0.05 and not arguments.ignore_memory))


if __name__ == "__main__":
    main()
