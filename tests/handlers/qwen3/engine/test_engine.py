"""The engine over the plain network, as a handler uses it."""

import logging
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from s2s_handlers._engine import EngineError, EngineFull
from s2s_handlers._engine.models.qwen3_tts.client import Qwen3TTSClient
from s2s_handlers._engine.models.qwen3_tts.messages import Setup
from s2s_handlers._engine.models.qwen3_tts.profiles import Profile
from s2s_handlers._engine.models.qwen3_tts.startup import fit_limits, open_backend
from tests.handlers.qwen3.engine import crowd


@pytest.fixture
def engine(checkpoint):
    engine = Qwen3TTSClient(Setup(checkpoint(), profile=Profile(max_streams=2)))
    yield engine
    engine.close()


@pytest.mark.slow
def test_a_seeded_request_is_the_same_alone_and_in_a_crowd_with_cancellations(checkpoint):
    with torch.no_grad():
        backend, *_ = open_backend(Setup(checkpoint(), profile=Profile(max_streams=4, batch_rows=16)))
        requests = crowd.requests(checkpoint(), 6, frames=5)
        together = crowd.run(backend, requests, gap=2, cancel={0: 2, 2: 1})
        assert [heard.stop for heard in together] == [None, "max_frames", None, *["max_frames"] * 3]
        for index in (1, 3, 5):
            (alone,) = crowd.run(backend, [requests[index]], chunks=(5,))
            assert together[index].codes == alone.codes
            np.testing.assert_allclose(together[index].samples, alone.samples, atol=1e-5)


def test_a_full_engine_refuses_until_a_stream_is_cancelled(engine, checkpoint):
    (request,) = crowd.requests(checkpoint(), 1, frames=9999)
    first, _ = engine.submit(request), engine.submit(request)
    with pytest.raises(EngineFull):
        engine.submit(request)
    first.cancel()
    third = engine.submit(replace(request, max_frames=3))
    assert (list(first), first.stop) == ([], "cancelled")
    assert [len(samples) for samples in third] == [2 * 1920, 1920]
    assert third.stop == "max_frames"


def test_closing_fails_the_streams_and_refuses_more(engine, checkpoint):
    (request,) = crowd.requests(checkpoint(), 1, frames=9999)
    stream = engine.submit(request)
    engine.close()
    for use in (lambda: list(stream), lambda: engine.submit(request)):
        with pytest.raises(EngineError, match="closed"):
            use()


def test_a_prompt_past_the_context_is_refused(engine, checkpoint):
    (request,) = crowd.requests(checkpoint(), 1, frames=1)
    with pytest.raises(EngineError, match="room for 32767"):
        engine.submit(replace(request, prompt=replace(request.prompt, rows=[()] * 32768)))


def test_a_failure_to_load_says_why(tmp_path):
    with pytest.raises(EngineError, match="not a 12 Hz Qwen3-TTS checkpoint"):
        Qwen3TTSClient(Setup(tmp_path))


@pytest.mark.slow
def test_a_child_process_gives_the_same_audio_and_is_replaced_when_it_dies(engine, checkpoint, caplog):
    def audio(engine):
        return np.concatenate(list(engine.submit(replace(request, max_frames=3))))

    (request,) = crowd.requests(checkpoint(), 1, frames=9999)
    child = Qwen3TTSClient(Setup(checkpoint()), process=True)
    try:
        np.testing.assert_allclose(audio(child), audio(engine), atol=1e-5)
        doomed = child.submit(request)
        child.engine.host.process.kill()
        with pytest.raises(EngineError, match="starting again"):
            list(doomed)
        assert not child.running
        while not child.running:
            time.sleep(0.05)
        assert any(record.levelno == logging.ERROR for record in caplog.records)
        np.testing.assert_allclose(audio(child), audio(engine), atol=1e-5)
    finally:
        child.close()
    assert child.engine.host.process.poll() is not None


@pytest.mark.parametrize(("free", "streams"), [(0.1e9, 1), (1e9, 14), (7e9, 102), (75e9, 256)])
def test_it_takes_at_most_half_of_the_free_memory(free, streams):
    page, slot = 7_340_032, 4_700_000
    limits = fit_limits(Profile(), free, page, slot, sm_count=28)
    assert limits.streams == streams
    assert limits.pages >= 4 * streams
    assert limits.pages * page + limits.streams * slot <= free / 2


def test_a_gpu_with_no_room_for_a_stream_says_so():
    with pytest.raises(MemoryError, match="only 20 MB"):
        fit_limits(Profile(), 20e6, 7_340_032, 4_700_000, sm_count=28)
