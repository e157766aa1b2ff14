"""Small models with random weights, written by transformers. Every output depends on the whole input."""

import numpy as np
import torch
import transformers

from s2s_handlers._engine.models.whisper.messages import Rules, Setup
from s2s_handlers._shared.mel import mel_filters

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 32, "rope_theta": 5e3}},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
}
RULES = Rules(
    end=400, no_speech=405, suppressed=[1, 2, 3], suppressed_first=[4, 400], languages=range(402, 410)
)


def write_llm(folder, family):
    """Three query heads share each key head, as in SmolLM2. Returns the model."""
    sizes = {"hidden_size": 96, "intermediate_size": 80, "num_hidden_layers": 2, "vocab_size": 260}
    sizes |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 1024}
    config = transformers.AutoConfig.for_model(family, **sizes, **FAMILIES[family], eos_token_id=257)
    return _write(folder, transformers.AutoModelForCausalLM.from_config, config, 0.15)


def write_whisper(folder):
    """Returns the model, and the engine's setup for it."""
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 48}
    sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], RULES.end)
    config = transformers.WhisperConfig(
        d_model=32, vocab_size=411, begin_suppress_tokens=None, **sizes, **ids
    )
    model = _write(folder, transformers.WhisperForConditionalGeneration, config, 0.3)
    return model, Setup(folder, mel_filters(80), RULES)


def noise(seed, seconds=1.0):
    return np.random.default_rng(seed).normal(0, 0.1, int(seconds * 16_000)).astype(np.float32)


def _write(folder, make, config, spread):
    torch.manual_seed(0)
    model = make(config).eval().requires_grad_(False)
    for weight in model.parameters():  # biases and gains too
        weight += spread * torch.randn_like(weight)
    model.save_pretrained(folder, max_shard_size="200KB")
    return model
