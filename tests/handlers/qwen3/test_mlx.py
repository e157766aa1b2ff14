"""The MLX backend on tiny checkpoints, against the CPU backend."""

import importlib.util
import itertools
import threading

import numpy as np
import pytest

from s2s import Job, S2SError, Text
from s2s_handlers.tts.qwen3.cloning import clone
from s2s_handlers.tts.qwen3.voices import VoiceLibrary
from tests.handlers.qwen3.speaking import SENTENCE, altered, joined, opened, recording, sounds_the_same, speak

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def tiny_convolutions(need, monkeypatch):
    """mlx-audio guesses a convolution's layout from its shape, and wrongly if it has few channels."""
    need(importlib.util.find_spec("mlx_audio"), "the mlx extra")
    from mlx_audio.tts.models.qwen3_tts import qwen3_tts

    monkeypatch.setattr(qwen3_tts, "check_array_shape_qwen3", lambda _: False)


SAMPLED = {"seed": 3, "top_p": 0.9, "repetition_penalty": 1.5, "subtalker_temperature": 0.5}


@pytest.mark.parametrize(
    ("size", "kind", "options", "live"),
    [
        ("tiny", "custom_voice", {"temperature": 0, "max_frames": 80, "engine": {"batch_rows": 7}}, False),
        ("tiny", "voice_design", {**SAMPLED, "max_frames": 6, "instruct": "A calm old man."}, True),
        ("tiny-equal", "base", {"temperature": 0, "max_frames": 6}, False),
    ],
)
def test_fp32_gives_the_cpu_backends_audio(checkpoint, size, kind, options, live):
    folder, texts = checkpoint(size, kind), SENTENCE if live else [SENTENCE]
    if kind == "base":
        VoiceLibrary().save("clone", clone(folder, recording(), "What was said."))
    with (
        opened(folder, **options) as cpu,
        opened(folder, backend="mlx", quantization="fp32", **options) as mlx,
    ):
        expected = speak(cpu, *texts, live_text=live)
        np.testing.assert_allclose(speak(mlx, *texts, live_text=live), expected, rtol=0, atol=1e-4)


def test_each_quantization_speaks_and_fewer_bits_stray_further(checkpoint, monkeypatch):
    from s2s_handlers.tts.qwen3.mlx import MLXBackend

    logits, threads, predict = [], set(), MLXBackend._run_code_predictor

    def spy(self, seq):
        threads.add(threading.current_thread().name)
        logits.append(np.array(self._slots[seq.slot].logits))
        return predict(self, seq)

    monkeypatch.setattr(MLXBackend, "_run_code_predictor", spy)
    first = {}
    for quantization in ("fp32", "bf16", "8bit", None, "4bit"):
        with opened(checkpoint(), backend="mlx", quantization=quantization, max_frames=2, seed=0) as tts:
            assert speak(tts).std() > 0.02 and (quantization or "6bit") in tts.engine.ready.description
            first[quantization] = logits[-2]
    errors = [(scores - first["fp32"]).std() / scores.std() for scores in first.values()]
    assert errors == sorted(set(errors)) and errors[1] < 0.03 and errors[-1] < 0.5
    assert threads == {"s2s-worker-mlx"}


def test_a_paused_caller_neither_holds_up_nor_disturbs_another(checkpoint):
    with opened(checkpoint(), backend="mlx", max_frames=6, seed=0) as tts:
        alone = speak(tts, "One."), speak(tts, "Another.")
        paused = tts.process(iter([Text("One.")]), Job())
        begun = [next(paused)]
        assert sounds_the_same(speak(tts, "Another."), alone[1])
        assert sounds_the_same(joined(itertools.chain(begun, paused)), alone[0])


def test_a_checkpoint_that_mlx_audio_quantized_loads_as_it_is(checkpoint, tmp_path):
    from mlx_audio.convert import convert

    convert(str(checkpoint()), str(tmp_path / "4bit"), quantize=True, q_bits=4, model_domain="tts")
    with opened(tmp_path / "4bit", backend="mlx", max_frames=2, seed=0) as tts:
        assert "4bit" in tts.engine.ready.description and speak(tts).std() > 0.02
    with pytest.raises(S2SError, match="holds 4bit weights"):
        opened(tmp_path / "4bit", backend="mlx", quantization="8bit")


def test_a_missing_tensor_is_an_error(checkpoint, tmp_path):
    folder = altered(
        checkpoint(), tmp_path / "model", lambda weights: weights.pop("talker.codec_head.weight")
    )
    with pytest.raises(S2SError, match="codec_head"):
        opened(folder, backend="mlx")
