import gc
import weakref

import httpx
import pytest

from tests.transports.speech.rig import ScriptedTTS, serving
from tests.waiting import wait_until


@pytest.fixture(scope="session")
def speech_server():
    with serving(None, "server.max_speech_requests=3") as server:
        yield server


@pytest.fixture
def tts(speech_server):
    tts = speech_server[1].tts = ScriptedTTS()
    yield tts
    tts.go.set()
    wait_until(lambda: len(tts.finished) == len(tts.jobs))  # no test may leave a job behind


@pytest.fixture
def freed(tts):
    """freed() waits for the job to go with the garbage collector off, whose runs would stall every stream."""

    def wait():
        wait_until(lambda: tts.finished)
        settings = weakref.ref(tts.finished.pop().settings)
        tts.jobs.clear()
        wait_until(lambda: settings() is None)

    gc.disable()
    yield wait
    gc.enable()


@pytest.fixture(scope="session")
def http(speech_server):
    with httpx.Client(base_url=f"http://{speech_server[0]}", timeout=30, trust_env=False) as client:
        yield client
