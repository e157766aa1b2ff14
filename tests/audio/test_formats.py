import numpy as np
import pytest

from s2s.audio import from_pcm16, to_pcm16
from s2s.audio.formats import AudioFormat


@pytest.mark.parametrize("count", [0, 1, 500, 501, 960, 4000, 4001])
def test_pcm_of_any_length_survives_the_round_trip(count):
    pcm = np.random.default_rng(0).integers(-32768, 32768, count).astype("<i2")
    samples = from_pcm16(pcm.tobytes())
    assert samples.dtype == np.float32 and samples.tolist() == (pcm / 32768).tolist()
    assert to_pcm16(samples) == pcm.tobytes()


@pytest.mark.parametrize(("law", "silence"), [("mulaw", b"\xff"), ("alaw", b"\xd5")])
def test_g711_encodes_each_sample_as_its_nearest_level(law, silence):
    format = AudioFormat(law, 8000)
    levels = format.decode(bytes(range(256))).samples
    samples = (np.arange(-32768, 32768, 7) / 32768).astype(np.float32)
    errors = np.abs(format.decode(format.encode(samples)).samples - samples)
    assert errors.tolist() == np.abs(samples[:, None] - levels).min(axis=1).tolist()
    assert format.encode(np.zeros(1, np.float32)) == silence
