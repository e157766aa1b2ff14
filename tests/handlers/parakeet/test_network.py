"""Our graphs against transformers, with a small random checkpoint."""

import json

import numpy as np
import pytest
import torch

from s2s import S2SError
from s2s_handlers._shared.cpu import onnx_session
from s2s_handlers.stt._parakeet import graphs
from s2s_handlers.stt._parakeet.network import Network

VOCABULARY = ["<unk>", "▁a", "b", "▁c", "."]


def exact_product(graph, x, matrix, bias=None):
    """Rounding would hide a small mistake elsewhere."""
    x = graph.op("MatMul", x, graph.tensor(matrix.reshape(len(matrix), -1).T))
    return x if bias is None else graph.op("Add", x, graph.tensor(bias))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    from transformers import ParakeetForTDT, ParakeetTDTConfig  # takes seconds, so not at collection

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_mel_bins": 128, "subsampling_conv_channels": 8}
    sizes |= {"scale_input": False, "attention_bias": False, "convolution_bias": False}
    config = ParakeetTDTConfig(encoder_config=sizes, vocab_size=6, blank_token_id=5, decoder_hidden_size=32)
    model = ParakeetForTDT(config).eval()
    for name, tensor in model.state_dict().items():  # so large that every part shows in the result
        if tensor.is_floating_point():
            is_gain = "norm" in name and name.endswith(("weight", "var"))
            tensor.uniform_(0.5, 1.5) if is_gain else tensor.normal_(0, 0.4 if "bias_" in name else 0.15)
    model.save_pretrained(folder := tmp_path_factory.mktemp("parakeet"))
    ids = {token: index for index, token in enumerate(VOCABULARY)}
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": ids}}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "cache"))
        patch.setattr(graphs._Network, "product", exact_product)
        return model, Network(str(folder), threads=1)


def error(ours, theirs):
    """As a share of how much theirs varies from row to row."""
    theirs = theirs.detach().numpy()
    return np.std(ours - theirs) / np.std(theirs - theirs.mean(0))


@pytest.mark.slow
@pytest.mark.parametrize("count", [9_000, 16_123, 140_800])
def test_the_encoder_agrees(pair, count):
    from transformers import ParakeetFeatureExtractor

    model, network = pair
    samples = (np.random.default_rng(0).normal(size=count) * np.sin(np.arange(count) / 900)).astype("f")
    inputs = ParakeetFeatureExtractor(feature_size=128)([samples], sampling_rate=16_000, return_tensors="pt")
    output = model.get_audio_features(**inputs)
    assert error(network.encode(samples), output.pooler_output[0, output.attention_mask[0].bool()]) < 0.01


@pytest.mark.slow
def test_the_transducer_agrees(pair):
    model, network = pair
    tokens, state, predictions = [5, 1, 2, 2, 3], network.first_state[None], []
    for token in tokens:
        [prediction], state = network.predict([token], state)
        predictions.append(prediction)
    theirs = model.decoder(torch.tensor([tokens]))[0]
    assert error(np.stack(predictions), theirs) < 0.01
    logits = model.joint(theirs, frame := torch.linspace(-1, 1, 32))
    odds, durations = network.join(frame.numpy(), theirs.detach().numpy())
    assert np.allclose(odds, logits[:, :6].log_softmax(-1).detach(), atol=1e-4)
    assert np.allclose(durations, logits[:, 6:].log_softmax(-1).detach(), atol=1e-4)
    assert network.spellings == ["", " a", "b", " c", "."]


def test_an_int8_product_is_as_exact_for_a_quiet_row_as_for_a_loud_one(tmp_path):
    random = np.random.default_rng(0)
    matrix, x = random.normal(size=(50, 64)).astype("f"), random.normal(size=(3, 64)).astype("f")
    x *= np.float32([[1000], [0.001], [0]])
    with (tmp_path / "weights.bin").open("wb") as data:
        graph = graphs._Network({}, data)
        graph.save(tmp_path / "it.onnx", ["x"], [graph.product("x", matrix)])
    [ours], exact = onnx_session(tmp_path / "it.onnx", 1).run(None, {"x": x}), x @ matrix.T
    assert ((ours - exact).std(1) <= 0.03 * exact.std(1) + 1e-9).all()


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"model_type": "whisper"}, "not a Parakeet TDT model"),
        (
            {"model_type": "parakeet_tdt", "encoder_config": {"subsampling_factor": 4}},
            "subsampling_factor is 8",
        ),
    ],
)
def test_another_kind_of_model_is_refused_with_the_reason(tmp_path, config, problem):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(S2SError, match=problem):
        Network(str(tmp_path), threads=1)
