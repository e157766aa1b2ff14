"""The engine's plain path against transformers: on random weights of each family, and on real ones."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

from s2s import Audio, Job, S2SError, Transcript, Usage
from s2s.audio import resample
from s2s_handlers._engine.messages import Submit
from s2s_handlers._engine.models.llm import messages as llm
from s2s_handlers._engine.models.whisper import messages as whisper
from tests.built_in import make_handler
from tests.handlers.conftest import piper, say  # noqa: F401
from tests.handlers.engine.rig import drain
from tests.handlers.rig import conversation, run, written

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_batched_and_cached_replies_are_those_of_transformers(tmp_path, family):
    import torch

    from s2s_handlers._engine.models.llm.startup import open_runner
    from tests.handlers.engine.checkpoints import write_llm

    def greedy(tokens):
        for _ in range(6):
            tokens = [*tokens, int(model(torch.tensor([tokens])).logits[0, -1].argmax())]
        return tokens[-6:]

    model, text = write_llm(tmp_path, family), np.random.default_rng(0).integers(256, size=200).tolist()
    with torch.no_grad():
        runner, _ = open_runner(llm.Setup(tmp_path, context=256), False)
        runner.grow()
        for prompts in ([text[:150], text[5:9], text[:61]], [text, text[:128], [*text[:70], 9]]):
            for stream, prompt in enumerate(prompts):
                runner.take(Submit(stream, llm.Request(prompt, 6)))
            for stream, outputs in drain(runner).items():
                assert [it.token for it in outputs if it.token is not None] == greedy(prompts[stream])


@slow
def test_whisper_gives_the_logits_of_transformers(tmp_path):
    import torch
    import transformers

    from s2s_handlers._engine.models.whisper.startup import open_runner
    from tests.handlers.engine.checkpoints import noise, write_whisper

    model, setup = write_whisper(tmp_path)
    requests = [
        whisper.Request(clip, noise(clip, 1 + 14.5 * clip), [*range(3 + 20 * clip)], 0) for clip in range(3)
    ]
    with torch.no_grad():
        runner, _ = open_runner(setup, False)
        for stream, request in enumerate(requests):
            runner.take(Submit(stream, request))
        outputs = drain(runner)
    for stream, request in enumerate(requests):
        features = transformers.WhisperFeatureExtractor()(
            request.samples, sampling_rate=16_000, return_tensors="pt"
        )
        logits = model(features.input_features, decoder_input_ids=torch.tensor([request.prompt])).logits[0]
        np.testing.assert_allclose(outputs[stream][0].logits, logits[-1], atol=2e-3)
        no_speech = logits[0].softmax(-1)[setup.rules.no_speech].item()
        assert outputs[stream][0].no_speech == pytest.approx(no_speech, rel=0.01)


@slow
def test_sampling_follows_the_same_rule_as_the_other_llms():
    import torch

    from s2s_handlers._engine.models.llm.network import sample
    from s2s_handlers.llm import _inprocess

    logits = 3 * np.random.default_rng(0).normal(size=(200, 500)).astype(np.float32)
    rules = [(0, 0.9), (0.7, 0.9), (1.5, 1), (1, 0.3)] * 50
    settings = [(*rule, np.random.default_rng(row).random()) for row, rule in enumerate(rules)]
    expected = [
        _inprocess.sample(logits[row], *rule, np.random.default_rng(row)) for row, rule in enumerate(rules)
    ]
    logits[0, 7], logits[1, 9], expected[:2] = np.nan, np.inf, [-1, -1]
    assert sample(torch.tensor(logits), torch.tensor(settings))[:, 0].tolist() == expected


@slow
def test_smollm2_writes_the_same_tokens_as_on_transformers():
    options = {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "device": "cpu",
        "temperature": 0,
        "max_tokens": 20,
    }
    story = "My cat is called Biscuit, and she sleeps all day on the warm sill of the kitchen window. " * 3
    prompts = [conversation("What is the capital of France?"), conversation(story, "I see.", "Name my cat.")]
    with closing(make_handler("llm.transformers", **options)) as theirs:
        expected = [run(theirs, prompt) for prompt in prompts]
    with closing(make_handler("llm.engine", **options)) as ours, ThreadPoolExecutor() as pool:
        ours.prepare(conversation(story, "I see."), Job())
        found = list(pool.map(lambda prompt: run(ours, prompt), prompts))
    assert found == expected
    assert "Paris" in written(found[0]) and isinstance(found[0][-1], Usage)


@slow
def test_whisper_base_writes_the_same_tokens_as_on_transformers(say):  # noqa: F811
    question = "What time is it in Paris today?"
    hiss = Audio(np.random.default_rng(0).normal(0, 0.02, 32_000).astype(np.float32), 16_000)
    clips = [say(question), say("Please add two pints of milk to my shopping list.")]
    with (
        closing(make_handler("stt.transformers", "openai/whisper-base", device="cpu")) as theirs,
        closing(make_handler("stt.engine", "openai/whisper-base", device="cpu")) as ours,
        ThreadPoolExecutor() as pool,
    ):
        for clip, hint in zip(clips, ["", "Pints, quarts and gallons. " * 6], strict=True):
            found, expected = (
                it._decode(it._encode(clip.samples, 30), "en", 40, Job(), hint) for it in (ours, theirs)
            )
            assert (found.text, found.ended) == (expected.text, True)
            assert found.confidence == pytest.approx(expected.confidence, abs=1e-3)
            assert found.no_speech == pytest.approx(expected.no_speech, abs=1e-3)
        found, expected = (it._detect(it._encode(hiss.samples, 30)) for it in (ours, theirs))
        assert found == pytest.approx(expected, abs=1e-3)
        heard = list(pool.map(lambda audio: run(ours, audio), [resample(clips[0], 24_000), hiss]))
        assert heard == [[Transcript(question, "en")], [Transcript("")]]

        ours.engine.submit = submit = Mock(wraps=ours.engine.submit)
        assert run(ours, clips[1])[0].language == "en"
        assert submit.call_count == 1
        assert run(ours, clips[1], last_language="fr")[0].language == "en"
        assert submit.call_count == 3


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"model_type": "gemma3"}, "the model type 'gemma3'"),
        ({"model_type": "qwen3", "quantization_config": {"bits": 4}}, "quantized weights"),
        ({"model_type": "qwen3", "rope_scaling": {"type": "yarn"}}, "yarn RoPE scaling"),
    ],
)
def test_another_kind_of_llm_is_pointed_to_the_handlers_that_run_it(tmp_path, fields, feature):
    (tmp_path / "config.json").write_text(json.dumps(fields))
    with pytest.raises(S2SError, match=f"{feature}.*llm.type=transformers.*vLLM"):
        make_handler("llm.engine", str(tmp_path), device="cpu")
