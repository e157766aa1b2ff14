import hashlib

import pytest

from s2s_handlers._engine.models.qwen3_tts.profiles import resolve_profile


def test_the_environment_overlays_the_config_which_overlays_the_profile():
    environment = {"S2S_QWEN3_PROFILE": "throughput", "S2S_QWEN3_CHUNK_FRAMES": "1, 3", "S2S_API_KEY": "x"}
    profile = resolve_profile("balanced", {"chunk_frames": [9], "max_streams": 7}, environment)
    assert (profile.chunk_frames, profile.max_streams, profile.batch_rows) == ((1, 3), 7, 256)


@pytest.mark.parametrize(
    ("overlay", "environment", "message"),
    [
        ({"max_stream": 3}, {}, "did you mean max_streams"),
        ({}, {"S2S_QWEN3_MARGIN": "3"}, "S2S_QWEN3_MARGIN.*did you mean margin_ms"),
        ({}, {"S2S_QWEN3_MAX_STREAMS": "many"}, "S2S_QWEN3_MAX_STREAMS to 'many'"),
        ({}, {"S2S_QWEN3_PROFILE": "fast"}, "ttfa, balanced, throughput"),
        ({"chunk_frames": [2, 0]}, {}, "chunk_frames"),
        ({"chunk_frames": []}, {}, "chunk_frames"),
        ({"margin_ms": float("nan")}, {}, "margin_ms"),
        ({"max_streams": True}, {}, "max_streams"),
    ],
)
def test_an_invalid_setting_is_named(overlay, environment, message):
    with pytest.raises(ValueError, match=message):
        resolve_profile("ttfa", overlay, environment)


def test_the_digest_is_of_the_resolved_values_however_they_were_set():
    described = resolve_profile("ttfa", {"margin_ms": 90}, {}).describe()
    assert described == resolve_profile("ttfa", {}, {"S2S_QWEN3_MARGIN_MS": "90.0"}).describe()
    values, digest = described.split(", SHA-256 ")
    assert '"margin_ms":90.0' in values
    assert digest == hashlib.sha256(values.encode()).hexdigest()
