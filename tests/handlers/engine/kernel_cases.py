"""The LLM's and Whisper's fast paths against the plain ones: on a GPU, or else in Triton's interpreter."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from s2s_handlers._engine.common.device import FastPathMismatch
from s2s_handlers._engine.cuda import paged
from s2s_handlers._engine.cuda.ops import GPU, KVCache
from s2s_handlers._engine.messages import Submit
from s2s_handlers._engine.models.llm import fast as fast_llm
from s2s_handlers._engine.models.llm import messages as llm
from s2s_handlers._engine.models.llm import startup as llm_startup
from s2s_handlers._engine.models.llm.network import load_network
from s2s_handlers._engine.models.llm.runner import LLMRunner
from s2s_handlers._engine.models.whisper import fast as fast_whisper
from s2s_handlers._engine.models.whisper import messages as whisper
from s2s_handlers._engine.models.whisper import startup as whisper_startup
from s2s_handlers._engine.models.whisper.network import Network
from s2s_handlers._engine.models.whisper.runner import WhisperRunner
from tests.handlers.engine.checkpoints import noise, write_llm, write_whisper
from tests.handlers.engine.rig import drain

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TEST_GPU = GPU.of(DEVICE)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    if DEVICE.type == "cpu":  # the interpreter is slow, so use fewer tokens
        monkeypatch.setattr(fast_llm, "PREFILL_SIZES", (16, 72))
        monkeypatch.setattr(fast_llm, "DECODE_SIZES", (1, 4))
        monkeypatch.setattr(llm_startup, "CHECK_TOKENS", 70)
        monkeypatch.setattr(fast_whisper, "DECODE_SIZES", (1, 4))
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        yield


def finished(runner, requests):
    for stream, request in enumerate(requests):
        runner.take(Submit(stream, request))
    return [outputs for _, outputs in sorted(drain(runner).items())]


@pytest.mark.parametrize("sm_count", [1, 64])
@pytest.mark.parametrize("tiled", [False, True])
def test_attention_reads_scattered_pages_whether_or_not_the_context_is_split(sm_count, tiled):
    torch.manual_seed(0)
    count, end = 19 if tiled else 2, 150
    known, queries = torch.randn(end, 2, 2, 16), torch.randn(count, 6, 16)
    cache, pages = torch.full((1, 320, 2, 2, 16), torch.nan), torch.tensor([[0, 0, 0], [4, 1, 3]])
    for at in range(end):
        cache[0, pages[1, at // 64] * 64 + at % 64] = known[at]
    tiles = [16, *[0] * 15, 3, 0, 0] if tiled else [1, 1]
    metadata = torch.tensor([[1, end - count + at, tile] for at, tile in enumerate(tiles)], device=DEVICE)
    kv_cache, gpu = KVCache(cache.to(DEVICE), 192, pages.to(DEVICE)), replace(TEST_GPU, sm_count=sm_count)
    found = paged.attend(gpu, queries.flatten(1).to(DEVICE), metadata, kv_cache, 0, tiled)

    keys, values = known.repeat_interleave(3, 1).permute(2, 1, 0, 3)
    mask = torch.ones(count, end, dtype=torch.bool).tril(end - count)
    expected = torch.nn.functional.scaled_dot_product_attention(queries.transpose(0, 1), keys, values, mask)
    torch.testing.assert_close(found.cpu(), expected.transpose(0, 1).flatten(1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_the_llm_samples_the_plain_networks_tokens_in_a_mixed_batch(tmp_path, family):
    def tokens(runner):
        runner.grow()
        first = [llm.Request(text[:5], 4), llm.Request(text[:66], 3, (), 1.0, 0.9, seed=1)]
        outputs = [*finished(runner, first), *finished(runner, [llm.Request(text, 2)])]
        return [[it.token for it in each if it.token is not None] for each in outputs]

    write_llm(tmp_path, family)
    setup, text = llm.Setup(tmp_path, context=128), np.random.default_rng(0).integers(256, size=70).tolist()
    fast = fast_llm.FastBackend(setup, TEST_GPU, load_network(tmp_path, "cpu", torch.float32))
    assert tokens(LLMRunner(fast)) == tokens(llm_startup.open_runner(setup, False)[0])


def test_the_llms_check_passes_a_correct_path_and_catches_a_wrong_one(tmp_path, monkeypatch):
    write_llm(tmp_path, "qwen3")
    setup = llm.Setup(tmp_path, context=1024)
    assert llm_startup.open_fast(setup, DEVICE, torch.float32)[1] < 1e-3
    monkeypatch.setattr(paged, "attend", lambda gpu, queries, *_: queries)
    with pytest.raises(FastPathMismatch, match="logits are off"):
        llm_startup.open_fast(setup, DEVICE, torch.float32)


def test_whisper_passes_its_check_and_writes_the_plain_networks_tokens(tmp_path, monkeypatch):
    _, setup = write_whisper(tmp_path)
    network = Network(setup, DEVICE, torch.float32)
    fast, error = whisper_startup.open_fast(network)
    assert error < 1e-3

    # The long clip goes first, so that its end would be heard after the short one if it were left behind.
    requests = [whisper.Request(clip, noise(clip, 21 - 20 * clip), [401, 402 + clip], 3) for clip in range(2)]
    found = finished(WhisperRunner(fast, setup.rules.end), requests)
    for (ours,), (plain,) in zip(
        found, finished(whisper_startup.open_runner(setup, False)[0], requests), strict=True
    ):
        assert ours.tokens == plain.tokens
        assert ours.log_probability == pytest.approx(plain.log_probability, abs=1e-2)
        assert len(ours.language_logits) == len(setup.rules.languages) > 0
        assert ours.language_logits == pytest.approx(plain.language_logits, abs=1e-2)

    monkeypatch.setattr(paged, "attend", lambda gpu, queries, *_, **__: queries)
    with pytest.raises(FastPathMismatch, match="logits are off"):
        whisper_startup.open_fast(network)
