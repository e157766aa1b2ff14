"""A TTS that speaks without waiting is served from the event loop, in every format."""

import asyncio
import gc
import itertools
import time
import weakref

import httpx
import numpy as np
import pytest

from s2s import Audio, CutShort, Overloaded, Settings
from s2s.text import Sentence
from s2s.transports.speech import synthesis
from s2s.transports.speech.encoder_pool import EncoderPool
from s2s.transports.speech.encoding import MEDIA_TYPES, Encoder
from tests.transports.speech.rig import PATH, ScriptedTTS, ask, decode, tone
from tests.waiting import wait_until


class QuickTTS(ScriptedTTS):
    """The same second of tone as its base gives."""

    busy = 0  # how often the second paragraph is refused

    def speak_without_waiting(self, text, job):
        if "second" in text and self.busy:
            self.busy -= 1
            raise Overloaded("The engine is full.")
        self.jobs.append(weakref.ref(job))
        return self._stream(text, job)

    async def _stream(self, text, job):
        for index, chunk in enumerate(np.split(tone(1), 10)):
            while "pause" in text and index == 5 and not job.cancelled:
                await asyncio.sleep(0.005)
            if "babble" in text and index == 5:
                raise CutShort("it went on and on")
            yield Audio(chunk, 24_000)


@pytest.fixture
def quicken(speech_server, tts, monkeypatch):
    """From when it is called, the server has a QuickTTS and can start no thread."""

    def quicken():
        monkeypatch.delattr(synthesis, "Chain")
        quick = speech_server[1].tts = QuickTTS()
        return quick

    return quicken


@pytest.mark.parametrize(
    ("format", "speed"), [*((format, 1) for format in MEDIA_TYPES), ("pcm", 2), ("mp3", 0.5)]
)
def test_it_gives_the_audio_that_a_thread_does(http, quicken, format, speed):
    request = ask("One paragraph.\n\nAnd a second one.", response_format=format, speed=speed)
    by_thread = decode(http.post(PATH, json=request).content, format)[0]
    quicken().busy = 2  # in the middle of a request, it waits for room
    np.testing.assert_array_equal(decode(http.post(PATH, json=request).content, format)[0], by_thread)


def test_a_full_engine_refuses_at_once_at_the_start(http, quicken):
    quicken().busy = 1
    assert http.post(PATH, json=ask("Just a second.", response_format="mp3")).status_code == 429


def test_a_sentence_that_does_not_end_cannot_pass_for_whole(http, quicken):
    quicken()
    with pytest.raises(httpx.RemoteProtocolError):
        http.post(PATH, json=ask("babble", response_format="mp3"))
    refused = http.post(PATH, json=ask("babble", stream=False))
    assert (refused.status_code, refused.json()["detail"]) == (
        500,
        "tts failed: it could not finish a sentence",
    )


def test_neither_a_served_request_nor_one_that_is_left_leaves_a_cycle(http, quicken):
    tts = quicken()
    gc.disable()
    try:
        http.post(PATH, json=ask(response_format="mp3"))
        with http.stream("POST", PATH, json=ask("pause", response_format="mp3")):
            pass
        wait_until(lambda: [job() for job in tts.jobs] == [None, None])
    finally:
        gc.enable()


def test_a_request_with_no_thread_counts_as_a_job(http, quicken):
    quicken()
    with http.stream("POST", PATH, json=ask("pause")):
        wait_until(lambda: 's2s_jobs{stage="tts"} 1' in http.get("/metrics").text)
    wait_until(lambda: 's2s_jobs{stage="tts"} 0' in http.get("/metrics").text)


def start(pool, text="Hello."):
    speech = synthesis.Synthesis(QuickTTS(), Settings(), "mp3")
    speech.start([Sentence(text, text)], pool)
    return speech


async def seconds(speech):
    data = b""
    while chunk := await speech.read():
        data += chunk
    speech.cancel()
    return len(decode(data, "mp3")[0]) / 24_000


@pytest.mark.slow
def test_the_deadline_leaves_out_what_the_encoder_holds():
    async def check():
        speech = start(EncoderPool())
        playable = len(decode(await speech.read(), "mp3")[0]) / 24_000
        assert playable < 0.28  # of the 0.3 s that was made
        assert speech._job.deadline() <= time.monotonic() + playable
        speech.cancel()

    asyncio.run(check())


@pytest.mark.parametrize(("format", "lead_in"), [("mp3", 1105), ("aac", 1024), ("flac", 0)])
def test_a_codecs_lead_in_does_not_count_as_audio_in_hand(format, lead_in):
    encoded = Encoder(format).encode(Audio(np.zeros(7680, np.float32), 24_000))
    samples = decode(encoded.data, format)[0]
    assert encoded.seconds * 24_000 == pytest.approx(len(samples) - lead_in)


@pytest.mark.parametrize("format", ["mp3", "aac", "opus", "flac"])
def test_a_compressed_stream_begins_with_150_ms_in_hand_and_then_holds_nothing_back(format):
    encoder = Encoder(format)
    chunks = [encoder.encode(Audio(chunk, 24_000)) for chunk in np.split(tone(0.8), 10)]
    first, *rest = itertools.dropwhile(lambda chunk: not chunk.data, chunks)
    assert 0.15 <= first.seconds < 0.24
    assert all(chunk.data for chunk in rest)


@pytest.mark.parametrize("format", ["mp3", "aac", "opus", "flac"])
def test_a_compressed_stream_that_is_too_short_to_begin_comes_whole_at_its_end(format):
    encoder = Encoder(format)
    assert not encoder.encode(Audio(tone(0.1), 24_000)).data
    samples, rate, _ = decode(encoder.finish().data, format)
    assert np.sum(samples**2) / rate == pytest.approx(np.sum(tone(0.1) ** 2) / 24_000, rel=0.15)


@pytest.mark.slow
def test_the_pool_outlives_a_cancel_replaces_a_dead_process_and_ends_with_the_loop():
    async def check():
        pool._size = 1
        left, other = start(pool, "pause"), start(pool)
        await left.read()
        left.cancel()
        assert await left.read() is None
        assert await seconds(other) == pytest.approx(1.05, abs=0.03)

        doomed = start(pool)
        await doomed.read()
        pool._children[0].process.kill()
        with pytest.raises(Exception, match="tts failed: its audio encoder stopped"):
            await seconds(doomed)
        doomed.cancel()
        assert await seconds(start(pool)) == pytest.approx(1.05, abs=0.03)

    pool = EncoderPool()
    asyncio.run(check())
    assert [child.process.returncode for child in pool._children] == [-9]
