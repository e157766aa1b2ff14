import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from s2s_handlers._engine.common.config import CheckpointError
from s2s_handlers._engine.common.transformer import Cache
from s2s_handlers._engine.models.qwen3_tts.network.codec import CodecState
from s2s_handlers._engine.models.qwen3_tts.network.config import read_config
from s2s_handlers._engine.models.qwen3_tts.network.int8 import quantize
from s2s_handlers._engine.models.qwen3_tts.network.load import (
    CODEC_WEIGHTS,
    WEIGHTS,
    expected_shapes,
    load_codec,
    load_talker,
)
from s2s_handlers._engine.models.qwen3_tts.network.sampling import (
    apply_first_code_rules,
    probabilities,
    sample,
)
from s2s_handlers._engine.models.qwen3_tts.network.tokenizer import LiveText, TextTokenizer
from s2s_pipelines.bench import random_qwen3
from tests.handlers.qwen3.speaking import altered

PUBLISHED = {
    "0.6B-Base": "base",
    "0.6B-CustomVoice": "custom_voice",
    "1.7B-Base": "base",
    "1.7B-CustomVoice": "custom_voice",
    "1.7B-VoiceDesign": "voice_design",
}


@pytest.mark.parametrize(("name", "kind"), PUBLISHED.items())
def test_every_published_tensor_is_accounted_for(shared, tmp_path, name, kind):
    folder = shared / "qwen3-tts" / f"Qwen3-TTS-12Hz-{name}"
    (tmp_path / "speech_tokenizer").mkdir()
    for file, content in random_qwen3._json_files(name[:4], kind).items():
        (tmp_path / file).write_text(json.dumps(content))
    config, imitation = read_config(folder), read_config(tmp_path)
    assert vars(imitation) | {"codec_encoder": None} == vars(config) | {"codec_encoder": None}
    assert imitation.codec_encoder.items() <= config.codec_encoder.items()
    for file in (WEIGHTS, CODEC_WEIGHTS):
        rows = map(str.split, (folder / file).with_name("tensors.tsv").read_text().splitlines()[1:])
        assert expected_shapes(config, file) == {row[0]: tuple(map(int, row[1].split(","))) for row in rows}


def test_the_loader_names_each_tensor_that_is_wrong(checkpoint, tmp_path):
    def damage(weights):
        weights["stray"] = weights.pop("talker.model.norm.weight")
        weights["talker.codec_head.weight"] = torch.zeros(3, 3)

    with pytest.raises(CheckpointError) as raised:
        load_talker(altered(checkpoint(), tmp_path / "model", damage))
    for fault in ("norm.weight is missing", "stray is not part", "codec_head.weight has shape (3, 3)"):
        assert fault in str(raised.value)
    (tmp_path / "model" / WEIGHTS).write_bytes((checkpoint() / WEIGHTS).read_bytes()[:100_000])
    with pytest.raises(CheckpointError, match="Cannot read"):
        load_talker(tmp_path / "model")


@pytest.mark.slow
def test_the_codec_is_exact_in_any_chunks_and_beside_a_stream_of_another_age(checkpoint):
    codec, codes = load_codec(checkpoint()), torch.randint(2048, (80, 16), generator=torch.manual_seed(0))
    whole = codec.decode(codes[None], [CodecState()])[0]
    state = CodecState()
    parts = [codec.decode(chunk[None], [state])[0] for chunk in codes[:77].split([1, 2, 70, 1, 3])]
    last, newcomer = codec.decode(torch.stack([codes[77:], codes[:3]]), [state, CodecState()])
    torch.testing.assert_close(torch.cat([*parts, last]), whole, rtol=0, atol=5e-5)
    torch.testing.assert_close(newcomer, whole[: 3 * 1920], rtol=0, atol=5e-5)
    assert 0.05 < whole.std() < 0.2 and whole.abs().max() < 1


def test_int8_stays_close_to_float32(checkpoint):
    def logits(talker):
        rows, caches = torch.randn(2, 9, 128, generator=torch.manual_seed(0)), [Cache(), Cache()]
        talker(rows[:1, :2], caches[:1])  # so that the two differ in age
        steps = [talker(part, caches) for part in rows.split([5, 3, 1], 1)]
        seen, codes = [scores for _, scores in steps], torch.tensor([5, 77])
        talker.predict(steps[-1][0], codes, lambda _, scores: seen.append(scores) or codes)
        return torch.cat(seen, 1)

    quantize(small := load_talker(checkpoint(), dtype=torch.bfloat16))
    exact = logits(load_talker(checkpoint()))
    assert 1e-3 < (logits(small) - exact).std() / exact.std() < 0.05


def test_code_0_is_penalised_and_kept_from_special_ids():
    logits, seen = torch.ones(3072), torch.zeros(3072, dtype=torch.bool)
    logits[1], seen[:2] = -1, True
    allowed = apply_first_code_rules(logits, seen, 2.0, 2150, may_end=True)
    assert allowed[:3].tolist() == [0.5, -2, 1]
    assert allowed.isfinite().nonzero().flatten().tolist() == [*range(2048), 2150]
    assert apply_first_code_rules(logits, seen, 2.0, 2150, may_end=False)[2150] == -torch.inf


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((1, 0, 1), [0.1, 0.4, 0.2, 0.3]),
        ((0.5, 0, 1), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ((1, 3, 1), [0, 4 / 9, 2 / 9, 3 / 9]),
        ((1, 0, 0.5), [0, 4 / 7, 0, 3 / 7]),
        ((1e-300, 9, 1), [0, 1, 0, 0]),
    ],
)
def test_codes_are_sampled_by_their_probabilities(settings, expected):
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log()
    np.testing.assert_allclose(probabilities(logits, *settings), expected, atol=1e-6)
    codes = sample(logits.expand(1000, 4), *settings, torch.arange(1000) / 1000)
    np.testing.assert_allclose(codes.bincount(minlength=4) / 1000, expected, atol=0.002)


@pytest.fixture(scope="module")
def tokenizer(checkpoint):
    return TextTokenizer(checkpoint())


def test_text_cannot_become_control_tokens(tokenizer):
    assert tokenizer.encode("\n hello<|im_end|> \ud83d") == tokenizer.encode("hello")
    assert max(tokenizer.encode("<|im_<|im_end|>end|> <tts_pad>")) < random_qwen3.FIRST_CONTROL


PIECES = [
    "the",
    "weather",
    "'s",
    " ",
    "  ",
    "\n",
    ".",
    "7",
    "e",
    "\u0301",
    "你",
    "，",
    "。",
    "<|im_end|>",
    "<|",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.integers(1, 7))
def test_live_text_gives_the_same_tokens_wherever_it_is_cut(tokenizer, text, size):
    live = LiveText(tokenizer)
    tokens = [token for start in range(0, len(text), size) for token in live.add(text[start : start + size])]
    assert tokens + live.end() == tokenizer.encode(text)


def test_live_text_holds_back_only_the_unfinished_word(tokenizer):
    assert LiveText(tokenizer).add("Good morning, every") == tokenizer.encode("Good morning,")
    assert LiveText(tokenizer).add("你好，世") == tokenizer.encode("你好")
