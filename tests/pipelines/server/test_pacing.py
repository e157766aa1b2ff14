"""The timing of audio in and out, on a passed-in clock."""

import asyncio
import json
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from aiortc.rtp import RtpPacket
from hypothesis import given
from hypothesis import strategies as st
from websockets import ConnectionClosed
from websockets.sync.client import connect

from s2s.audio import from_pcm16, silence
from s2s.call.playout import Playout, Speaker
from s2s.call.script import Script
from s2s.transports.pacing import Pacer
from s2s.transports.realtime.webrtc import Microphone, PacketOrder, SpeakerTrack
from s2s.transports.ticker import Lateness
from s2s_pipelines.bench.load_caller import Playback, Turn
from tests.fakes import tone

RATE = 24_000


@given(st.lists(st.floats(0, 0.03), min_size=1, max_size=200))
def test_the_pacer_stays_its_lead_ahead_however_late_it_wakes(lateness):
    pacer, now, sent = Pacer(0.06), 100.0, 0
    for late in lateness:
        samples, wait = pacer.top_up(silence, now)
        sent += len(samples)
        assert sent / RATE == pytest.approx(now - 100 + 0.06, abs=1 / RATE)
        now += wait + late


def test_the_track_is_silent_between_replies_and_clean_after():
    async def play():
        frames = iter(np.concatenate([tone(0.2, RATE).samples, silence(RATE // 2)] * 2).reshape(-1, 480))
        track = SpeakerTrack(lambda *_: next(frames), lambda: 0, lambda _: asyncio.sleep(0))
        for _ in range(70):
            packet = await track.recv()
            microphone.take(RtpPacket(timestamp=packet.pts, payload=bytes(packet)))

    peaks = []
    microphone = Microphone(lambda pcm16, _: peaks.append(round(float(np.abs(from_pcm16(pcm16)).max()), 1)))
    asyncio.run(play())
    assert peaks[1:10] == peaks[36:45] == [0.3] * 9
    assert not any(peaks[12:35]) and max(peaks) < 0.45


def test_a_client_that_was_sent_extra_audio_hears_no_gap_in_a_stall_and_returns_to_its_lead():
    pacer = Pacer(0.06)
    assert len(pacer.top_up(silence, 100, extra=0.1)[0]) == 0.16 * RATE
    assert not pacer.ran_dry(100.12)
    assert len(pacer.top_up(silence, 100.12)[0]) == 0.02 * RATE


@pytest.mark.parametrize(
    ("lead", "late", "extra"), [(0.06, 0.008, 0), (0.06, 0.015, 0.035), (0.06, 5, 0.08), (0.2, 5, 0)]
)
def test_only_a_server_that_stalls_sends_further_ahead_and_by_at_most_80_ms(lead, late, extra):
    lateness = Lateness()
    lateness.note(100 - late, 100)
    lateness.note(100.02, 100.02)
    assert Pacer(lead).shortfall(lateness.worst(100.02)) == pytest.approx(extra, abs=0.001)
    assert Pacer(lead).shortfall(lateness.worst(125)) == 0  # with no tick since, as between replies


def test_an_announced_stall_is_late_only_by_what_it_overruns():
    lateness = Lateness()
    lateness.excuse(100.1)
    lateness.note(100.02, 100.09)
    assert lateness.worst(100.09) == 0
    lateness.note(100.04, 100.11)
    assert lateness.worst(100.11) == pytest.approx(0.01)


def test_after_a_pause_the_pacer_does_not_catch_up():
    pacer = Pacer(0.06)
    pacer.top_up(silence, 100)
    assert pacer.top_up(lambda count: silence(240), 100.02)[1] == pytest.approx(0.05)  # until it runs dry
    assert (
        pacer.top_up(lambda count: silence(0), 100.07)[1] is None
    )  # it waits to be woken, and does not poll
    assert len(pacer.top_up(silence, 103)[0]) == 0.06 * RATE


@pytest.mark.parametrize(
    ("arrivals", "releases"),
    [
        ([1, 2, 3], [[1], [2], [3]]),
        ([1, 3, 2, 4], [[1], [], [2, 3], [4]]),
        ([1, 3, 4, 5, 2, 6], [[1], [], [], [3, 4, 5], [], [6]]),
        ([1, 1, 2], [[1], [], [2]]),
        ([65534, 0, 65535, 1], [[65534], [], [65535, 0], [1]]),
        ([5000, 7, 8, 9, 10], [[5000], [], [], [7, 8, 9], [10]]),
    ],
    ids=["in order", "swapped", "lost", "repeated", "wrapping", "renumbered"],
)
def test_packets_wait_only_for_a_missing_one(arrivals, releases):
    released = []
    order = PacketOrder(lambda packet: released[-1].append(packet.sequence_number))
    for number in arrivals:
        released.append([])
        order.add(RtpPacket(sequence_number=number))
    assert released == releases


def test_lost_or_damaged_audio_becomes_silence_of_at_most_a_second():
    track, heard = SpeakerTrack(lambda count, late: tone(count / RATE, RATE).samples), []
    microphone, opus = (
        Microphone(lambda pcm16, format: heard.append(format.decode(pcm16))),
        bytes(asyncio.run(track.recv())),
    )
    # The timestamps wrap on the way.
    for stamp, payload in [
        (-960, opus),
        (0, opus),
        (960, b"\x03\x00"),
        (960, b""),
        (2880, opus),
        (10**9, opus),
        (5, opus),
    ]:
        microphone.take(RtpPacket(timestamp=stamp % 2**32, payload=payload))
    assert [round(audio.seconds, 2) for audio in heard] == [0.02, 0.02, 0.04, 0.02, 1, 0.02, 0.02]
    assert [bool(audio.samples.max() > 0.1) for audio in heard] == [
        True,
        True,
        False,
        True,
        False,
        True,
        True,
    ]


def test_the_track_is_paced_from_its_origin_and_skips_a_long_stall():
    now, sent = 50.0, []

    async def oversleep(seconds):
        nonlocal now
        now += seconds + 0.003

    async def pull():
        nonlocal now
        track = SpeakerTrack(lambda count, late: silence(count), lambda: now, oversleep)
        for index in range(102):
            now += 1.0 if index == 100 else 0
            packet = await track.recv()
            sent.append((float(packet.pts * packet.time_base), now - 50))

    asyncio.run(pull())
    assert [stamp for stamp, _ in sent[:100]] == pytest.approx(np.arange(100) * 0.02)
    assert all(0 <= moment - stamp < 0.025 for stamp, moment in sent)


def playing(seconds):
    speaker, playout = Speaker(RATE), Playout(RATE, Script(), lambda _: None, lambda: None)
    speaker.connect("reply", playout)
    playout.write(tone(seconds, RATE))
    playout.play()
    return speaker, playout


@pytest.mark.parametrize(("stall", "gaps"), [(0.03, 0), (0.1, 2), (1, 2)])
def test_a_late_server_counts_the_gaps_that_a_websocket_caller_hears(stall, gaps):
    (speaker, playout), pacer, now, heard = playing(9), Pacer(0.06), 100.0, Playback(Turn("", True))
    for index in range(30):
        take = partial(speaker.take, reply_id="reply", ran_dry=pacer.ran_dry(now))
        samples, wait = pacer.top_up(take, now)
        heard.play(samples, now)
        now += wait + (stall if index in (10, 20) else 0)
    assert playout.underruns == len(heard.turn.gaps) == gaps


@pytest.mark.parametrize(("stall", "gaps"), [(0.05, 0), (0.18, 2), (1, 2)])
def test_a_late_track_counts_each_stall_once(stall, gaps):
    (speaker, playout), now = playing(9), 50.0

    async def sleep(seconds):
        nonlocal now
        now += seconds

    async def pull():
        track = SpeakerTrack(speaker.read, lambda: now, sleep)
        for index in range(60):
            await sleep(stall if index in (10, 40) else 0)
            await track.recv()

    asyncio.run(pull())
    assert playout.underruns == gaps


def test_a_client_that_stops_reading_loses_its_call(serve):
    server = serve()
    update = json.dumps({"type": "session.update", "session": {"instructions": "a" * 30_000}})
    url = f"ws://127.0.0.1:{server.port}/v1/realtime"
    with connect(url, proxy=None, max_queue=1, close_timeout=0) as socket, suppress(ConnectionClosed):
        socket.recv(30)
        for _ in range(2000):  # 60 MB, which is far more than the limit and the sockets' buffers
            socket.send(update)
            if not server.models.calls:
                break
        assert not server.models.calls
