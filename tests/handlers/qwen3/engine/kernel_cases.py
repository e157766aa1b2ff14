"""The fast path against the plain one: on the GPU if there is one, else in Triton's interpreter."""

import numpy as np
import pytest
import torch

from s2s_handlers._engine.common.config import StackConfig
from s2s_handlers._engine.cuda.ops import GPU, KVCache
from s2s_handlers._engine.models.qwen3_tts import startup
from s2s_handlers._engine.models.qwen3_tts.fast import check
from s2s_handlers._engine.models.qwen3_tts.messages import Setup
from s2s_handlers._engine.models.qwen3_tts.network.load import load_codec, load_talker
from s2s_handlers._engine.models.qwen3_tts.network.sampling import apply_first_code_rules, sample
from s2s_handlers._engine.models.qwen3_tts.profiles import Profile
from tests.handlers.qwen3.engine import crowd

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TEST_GPU = GPU.of(DEVICE)
SMALL = Profile(max_streams=2, batch_rows=16, batch_frames=4)
END = 2150


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """The interpreter is slow, and most of a frame is the predictor, so it keeps one layer."""

    def load(*arguments):
        talker = load_talker(*arguments)
        del talker.code_predictor.model.layers[1:]
        return talker

    monkeypatch.setattr(startup, "load_talker", load)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_a_crowd_with_a_cancellation_gets_the_plain_networks_codes_and_audio(checkpoint):
    setup = Setup(checkpoint(), profile=SMALL)
    requests = crowd.requests(checkpoint(), 3, frames=3, words=3)
    fast = startup.build_fast(setup, DEVICE, torch.float32, torch.float32)
    found = crowd.run(fast, requests, gap=2, cancel={0: 1}, chunks=(1, 2))
    for ours, plain in zip(found[1:], crowd.run(startup.open_backend(setup)[0], requests[1:]), strict=True):
        assert ours.codes == plain.codes
        np.testing.assert_allclose(ours.samples, plain.samples, atol=1e-4)


def test_the_check_passes_a_correct_path_and_catches_wrong_weights_and_nan(checkpoint):
    folder = checkpoint("tiny-equal")
    setup = Setup(folder, profile=Profile(max_streams=1, batch_rows=16, batch_frames=1))
    expected = check.plain_logits(startup.load_talker(folder)), check.plain_samples(load_codec(folder))
    fast = startup.build_fast(setup, DEVICE, torch.float32, torch.float16)
    found = check.check(fast, *expected)
    assert found.logit_error < 1e-4
    assert found.snr_db > 45

    fast.codec._table.fill_(torch.nan)
    with pytest.raises(check.CodecMismatch):
        check.check_codec(fast, expected[1])
    fast.talker.stack._layers[1].down.weight.neg_()
    with pytest.raises(check.FastPathMismatch, match="logits are off"):
        check.check(fast, *expected)


def test_start_up_falls_back_to_a_float32_codec_and_then_to_the_plain_network(
    checkpoint, monkeypatch, caplog
):
    def disagree(backend, *_):
        tried.append(backend.codec._convs[-1].state.dtype)
        raise check.CodecMismatch("its codec gave NaN")

    tried = []
    monkeypatch.setattr(check, "check", disagree)
    backend, description, fast = startup.open_best(Setup(checkpoint(), profile=SMALL), DEVICE, "bfloat16")
    assert (tried, fast) == ([torch.float16, torch.float32], False)
    assert "plain" in description
    assert "safe and much slower path, as the fast one failed: its codec gave NaN" in caplog.text
    assert crowd.run(backend, crowd.requests(checkpoint(), 1, frames=2))[0].samples.shape == (2 * 1920,)


def test_the_profile_sets_the_codecs_precision_and_caps_the_memory(checkpoint, monkeypatch):
    def opened(**overlay):
        setup = Setup(checkpoint(), profile=SMALL.model_copy(update=overlay))
        return startup.open_fast(setup, DEVICE, torch.bfloat16)[0]

    monkeypatch.setattr(check, "check", lambda *_: None)
    assert opened(codec_dtype="float32").codec._convs[-1].state.dtype == torch.float32
    with pytest.raises(MemoryError, match="GPU's memory"):
        opened(memory_gb=startup.CONTEXT_BYTES / 1e9)


@pytest.mark.parametrize("window", [None, 72])
def test_attention_reads_scattered_pages_and_a_ring_that_has_wrapped(window):
    config, position = StackConfig(1, 8, 8, 4, 2, 32, 1e4, 1e-6, window), 150
    past, qkv = torch.randn(position, 2, 2, 32), torch.randn(8, 32)
    cache, pages = torch.full((1, 320, 2, 2, 32), torch.nan), torch.tensor([[0, 0, 0], [4, 1, 3]])
    for at in range(position):
        cache[0, 128 + at % 128 if window else pages[1, at // 64] * 64 + at % 64] = past[at]
    kv_cache = KVCache(cache.to(DEVICE), *((128, None) if window else (192, pages.to(DEVICE))))
    still = torch.cat([torch.ones(position + 1, 32), torch.zeros(position + 1, 32)], 1).to(DEVICE)
    metadata = torch.tensor([[1, position]], device=DEVICE)
    found = TEST_GPU.attention(
        qkv.view(1, -1).to(DEVICE), (None, None), still, metadata, kv_cache, 0, config, False
    )

    known = torch.cat([past, torch.stack([qkv[4:6], qkv[6:]], 1)[None]])[-(window or 999) :]
    keys, values = known.repeat_interleave(2, 1).permute(2, 1, 0, 3)
    expected = torch.nn.functional.scaled_dot_product_attention(qkv[:4, None], keys, values)
    torch.testing.assert_close(found.cpu(), expected.view(1, -1), atol=1e-5, rtol=0)


def test_code_0_is_sampled_by_the_plain_rules():
    rules = [(0.9, 50, 1.0), (0, 50, 1.0), (1.5, 0, 0.5), (0.7, 5, 0.8), (1.0, 1, 1.0), (0.01, 9999, 1.0)] * 4
    count = len(rules)
    logits, seen, chances = 2 * torch.randn(count, 3072), torch.rand(count, 4096) < 0.3, torch.rand(count)
    logits[::5, END] = 30
    logits[1, 7], logits[2, 9] = torch.nan, torch.inf
    settings = [
        [row, row % 4, row % 2, 1.3, *rule, 0, 0, 0, *[chances[row]] * 16] for row, rule in enumerate(rules)
    ]
    codes, table = torch.zeros(count, 16, dtype=torch.int64), torch.arange(3072.0)[:, None].repeat(1, 16)
    tensors = logits, torch.tensor(settings), seen.to(torch.int8), codes, table, torch.zeros(count, 16)
    *inputs, marks, codes, table, out = (tensor.to(DEVICE) for tensor in tensors)
    TEST_GPU.sample(*inputs, marks, END, codes, 0, table, out)

    assert codes[1:3, 0].tolist() == [-1, -1]
    for row in (0, *range(3, count)):
        before = seen[row, :3072] & (row % 4 > 0)  # a stream's first frame ignores the slot's last owner
        code = sample(
            apply_first_code_rules(logits[row], before, 1.3, END, row % 2 == 1), *rules[row], chances[row]
        ).item()
        before[code] = True
        assert (codes[row, 0].item(), out[row, 0].item()) == (code, code)
        assert marks[row, :3072].tolist() == before.tolist()
    assert END in codes[:, 0]
