"""A whole transport in a few lines, made of a `Line` and the registry: raw PCM over a TCP connection."""

import asyncio
import time
from contextlib import asynccontextmanager

import numpy as np
import pytest

from s2s import events
from s2s.audio.formats import AudioFormat
from s2s.call import commands
from s2s.transports.ticker import TICK, shared_ticker
from s2s_pipelines import Assistant
from s2s_pipelines.server.capacity import Capacity
from s2s_pipelines.server.registry import CallRegistry, NotAdmitted
from tests.call.rig import Caller
from tests.clock import ManualClock
from tests.fakes import fake_config, quiet, tone

PCM = AudioFormat("pcm16", 16_000)
REPLY = "It is mild today."
QUICK = ["stt.delay_ms=0", "llm.delay_ms=0", "llm.token_ms=0", "tts.delay_ms=0", f"llm.text={REPLY}"]


class RawPcm:
    def __init__(self, writer):
        self.writer = writer

    async def run(self, assistant, calls, reader):
        self.line = calls.open(assistant.call, self, kind="raw")
        while True:
            self.line.hear(await reader.readexactly(640), PCM)

    def on_event(self, event):
        if isinstance(event, events.ReplyStarted):
            self.line.play(event.reply_id, PCM)

    def on_audio(self, data):
        self.writer.write(data)

    def on_hang_up(self, reason):
        self.writer.close()


class Recorder:
    def __init__(self):
        self.events, self.audio, self.hang_ups = asyncio.Queue(), asyncio.Queue(), []
        self.on_event, self.on_audio = self.events.put_nowait, self.audio.put_nowait
        self.on_hang_up = self.hang_ups.append

    async def next(self, kind):
        while not isinstance(event := await self.events.get(), kind):
            pass
        return event


@pytest.fixture(scope="module")
def assistant():
    with Assistant(fake_config(*QUICK, f"tts.chars_per_second={len(REPLY) / 0.3}")) as assistant:
        yield assistant


@asynccontextmanager
async def registry(assistant):
    calls = CallRegistry(assistant.config.server)
    try:
        async with asyncio.timeout(20):
            yield calls
    finally:
        calls.hang_up_all()


def test_a_raw_pcm_transport_holds_a_conversation_and_is_hung_up_by_id(assistant):
    async def talk():
        async with registry(assistant) as calls:

            async def serve(reader, writer):
                with pytest.raises(asyncio.IncompleteReadError):
                    await RawPcm(writer).run(assistant, calls, reader)

            async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
                reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
                writer.write(PCM.encode(tone(0.5, PCM.rate).samples) + PCM.encode(quiet(3, PCM.rate).samples))
                reply = await reader.readexactly(2 * round(0.29 * PCM.rate))
                (line,) = calls
                assert calls.hang_up(line.id) and not calls.hang_up(line.id)
                await reader.read()  # to the end, which the hang-up brings
                writer.close()
                assert line.call.closed and not calls
                return PCM.decode(reply).samples

    assert np.abs(np.fft.rfft(asyncio.run(talk()), PCM.rate)).argmax() == 440


def test_a_full_or_draining_registry_admits_no_one_and_a_hang_up_frees_a_place(assistant):
    async def admit():
        async with registry(assistant) as calls:
            calls.capacity, first, second = Capacity(1), Recorder(), Recorder()
            line = calls.open(assistant.call, first, kind="raw")
            with pytest.raises(NotAdmitted, match="full"):
                calls.open(assistant.call, second, kind="raw")
            line.hang_up()
            line.hang_up()
            calls.open(assistant.call, second, kind="raw")
            calls.drain()
            with pytest.raises(NotAdmitted, match="stopping"):
                calls.open(assistant.call, Recorder(), kind="raw")
            assert not second.hang_ups
        assert first.hang_ups == [None] and [reason.code for reason in second.hang_ups] == ["server_stopping"]

    asyncio.run(admit())


def test_a_reply_starts_with_the_lead_and_getting_ahead_sends_more_at_once(assistant):
    async def listen():
        async with registry(assistant) as calls:
            line = calls.open(assistant.call, heard := Recorder(), kind="raw")
            line.send(commands.Say(REPLY))
            format = AudioFormat("pcm16", 24_000)
            line.play((await heard.next(events.ReplyStarted)).reply_id, format)
            sizes = [len(await heard.audio.get())]
            calls.get_ahead(0.01)
            return [format.seconds(size) for size in (*sizes, len(heard.audio.get_nowait()))]

    first, extra = asyncio.run(listen())
    assert first <= 0.06 and extra >= 0.009


def test_after_a_late_tick_a_reply_starts_further_ahead(assistant):
    async def listen():
        async with registry(assistant) as calls:
            line = calls.open(assistant.call, heard := Recorder(), kind="raw")
            line.send(commands.Say(REPLY))
            reply_id = (await heard.next(events.ReplyStarted)).reply_id
            asyncio.get_running_loop().call_soon(time.sleep, 0.1)
            shared_ticker().call_at_next_tick((ticked := asyncio.Event()).set)
            await ticked.wait()
            line.play(reply_id, format := AudioFormat("pcm16", 24_000))
            return format.seconds(len(await heard.audio.get()))

    assert asyncio.run(listen()) == pytest.approx(0.14, abs=0.01)


def test_audio_waits_only_until_it_fills_a_frame_or_a_command_follows(assistant):
    class Call:
        muted, backlog, seconds_to_next_frame, clock = False, 0, 0.032, ManualClock()

        def __init__(self, *_, **__):
            self.received = []

        def hear(self, audio):
            self.received.append(audio.seconds)

        def send(self, command, request_id):
            self.received.append(command)

        def close(self):
            pass

    async def speak():
        async with registry(assistant) as calls:
            line = calls.open(Call, Recorder(), kind="raw")
            for _ in range(3):
                line.hear(bytes(640), PCM)
            line.send(commands.Commit())
            line.call.muted = True
            line.hear(bytes(320), PCM)
            return line.call.received

    assert asyncio.run(speak()) == [0.04, 0.02, commands.Commit(), 0.01]


def test_the_limit_on_a_calls_length_follows_its_clock():
    async def talk():
        calls = CallRegistry(fake_config("server.max_call_seconds=3600").server)
        calls.open(lambda *_, **__: Caller(clock=clock).call, heard := Recorder(), kind="raw")
        clock.advance(3599)
        await asyncio.sleep(0)
        assert not heard.hang_ups
        clock.advance(1)
        await asyncio.sleep(0)
        return [reason.code for reason in heard.hang_ups]

    clock = ManualClock()
    assert asyncio.run(talk()) == ["session_expired"]


def test_one_timer_serves_all_who_wait_for_a_tick_even_if_one_fails(caplog):
    async def wait():
        loop, ticker, timers, called = asyncio.get_running_loop(), shared_ticker(), [], []
        loop.call_later = lambda *timer: timers.append(timer)
        for callback in (lambda: 1 / 0, lambda: called.append(1), called.clear, lambda: called.append(2)):
            ticker.call_at_next_tick(callback)
        ticker.cancel(called.clear)
        ((delay, tick, number),) = timers
        tick(number)
        assert delay <= TICK and called == [1, 2] and len(timers) == 1

    asyncio.run(wait())
    assert "ZeroDivisionError" in caplog.text
