"""Whisper and Qwen3 checkpoints in the Hugging Face layout, with seeded random weights.

They are as slow as the real models, and can recite a script that is written into the weights. Every
embedding is a vector of signs, so any two are nearly orthogonal, and every layer adds little to it.
Adding a large multiple of another token's embedding then makes that token the prediction.
"""

import itertools
import json
import math
import re
import string
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from s2s_pipelines.bench.load_script import INSTRUCTIONS, REPLY, TRANSCRIPT, history
from s2s_pipelines.bench.random_sizes import LLM_SIZES, WHISPER_SIZES

Shapes = dict[str, tuple[int, ...]]

_SCRIPT_GAIN = 4.0  # of the scripted token's embedding, against the present token's
_SCRIPTED_LAYER_GAIN = 0.03  # of what each layer adds, so that all of them together stay under an embedding
_LLM_WORDS, _LLM_VOCABULARY = 151_643, 151_936
_WHISPER_WORDS = 50_257
_CHAT_TEMPLATE = """\
{% if tools %}
<|im_start|>system
To use one of these tools, write its name and arguments as JSON in <tool_call> tags.
{{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or () %}<tool_call>
{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""


def write_llm(folder: Path | str, size: str = "tiny", reply: str | None = REPLY, seed: int = 0) -> Path:
    """A Qwen3 that answers every prompt with `reply`, or with None an ordinary random one."""
    layers, width, mlp_width, heads, kv_heads, head_size = LLM_SIZES[size]
    tokenizer = _tokenizer(_LLM_WORDS, reply)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    end = tokenizer.token_to_id("<|im_end|>")

    layer: Shapes = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (heads * head_size, width),
        "self_attn.k_proj": (kv_heads * head_size, width),
        "self_attn.v_proj": (kv_heads * head_size, width),
        "self_attn.o_proj": (width, heads * head_size),
        "self_attn.q_norm": (head_size,),
        "self_attn.k_norm": (head_size,),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (mlp_width, width),
        "mlp.up_proj": (mlp_width, width),
        "mlp.down_proj": (width, mlp_width),
    }
    shapes: Shapes = {"embed_tokens.weight": (_LLM_VOCABULARY, width), "norm.weight": (width,)}
    for index in range(layers):
        shapes |= {f"layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    weights = _random_weights(shapes, size, seed, scripted=reply is not None)

    if reply is not None:
        # A prompt ends in a line break. One unit of the first MLP detects each token, and adds the next.
        script = [*tokenizer.encode(f"\n{reply}").ids, end]
        if len(set(script)) < len(script):
            raise ValueError("No token may come twice in a scripted reply.")
        embeddings, units = weights["embed_tokens.weight"][script].float(), len(script) - 1
        match = 8.0  # a unit's input for its own token, at which SiLU is the identity
        for name in ("gate_proj", "up_proj"):
            weights[f"layers.0.mlp.{name}.weight"][:units] = embeddings[:-1] * match / width
        weights["layers.0.mlp.down_proj.weight"][:, :units] = embeddings[1:].T * _SCRIPT_GAIN / match**2

    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "vocab_size": _LLM_VOCABULARY,
        "hidden_act": "silu",
        "attention_bias": False,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1_000_000,
        "max_position_embeddings": 40_960,
        "tie_word_embeddings": True,
        "eos_token_id": end,
    }
    tokenizer_config = {"eos_token": "<|im_end|>", "chat_template": _CHAT_TEMPLATE}
    return _save(Path(folder), weights, tokenizer, config, tokenizer_config)


def write_whisper(
    folder: Path | str, size: str = "tiny", transcript: str | None = TRANSCRIPT, seed: int = 0
) -> Path:
    """A Whisper that hears `transcript` in English in any audio, or with None an ordinary random one."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    encoder_layers, decoder_layers, width, heads, mels = WHISPER_SIZES[size]
    languages = list(LANGUAGES)[: 100 if mels == 128 else 99]  # large-v3 added Cantonese
    tasks = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
    tokenizer = _tokenizer(_WHISPER_WORDS, transcript)
    controls = ["endoftext", "startoftranscript", *languages, *tasks]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in controls])
    tokenizer.add_tokens([AddedToken(f"<|{step / 50:.2f}|>", normalized=False) for step in range(1501)])
    end, start = tokenizer.encode("<|endoftext|><|startoftranscript|>").ids

    def attention(name: str) -> Shapes:
        projections = {f"{name}.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
        return {**projections, f"{name}_layer_norm": (width,)}

    layer: Shapes = {"fc1": (4 * width, width), "fc2": (width, 4 * width), "final_layer_norm": (width,)}
    layer |= attention("self_attn")
    modules: Shapes = {"encoder.conv1": (width, mels, 3), "encoder.conv2": (width, width, 3)}
    for half, count, parts in [
        ("encoder", encoder_layers, layer),
        ("decoder", decoder_layers, layer | attention("encoder_attn")),
    ]:
        modules[f"{half}.layer_norm"] = (width,)
        for index in range(count):
            modules |= {f"{half}.layers.{index}.{name}": shape for name, shape in parts.items()}
    shapes = {f"{name}.weight": shape for name, shape in modules.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in modules.items() if not name.endswith("k_proj")}
    shapes |= {
        "encoder.embed_positions.weight": (1500, width),
        "decoder.embed_positions.weight": (448, width),
        "decoder.embed_tokens.weight": (tokenizer.get_vocab_size(), width),
    }
    weights = _random_weights(shapes, size, seed, scripted=transcript is not None)

    if transcript is not None:
        # The decoder's positions are learned, so each can hold the token that follows it.
        script = tokenizer.encode(f"<|en|><|transcribe|><|notimestamps|> {transcript}").ids
        script += [end] * (448 - len(script))
        embeddings = weights["decoder.embed_tokens.weight"]
        weights["decoder.embed_positions.weight"] = embeddings[script] * _SCRIPT_GAIN

    config = {
        "architectures": ["WhisperForConditionalGeneration"],
        "model_type": "whisper",
        "d_model": width,
        "encoder_layers": encoder_layers,
        "decoder_layers": decoder_layers,
        "encoder_attention_heads": heads,
        "decoder_attention_heads": heads,
        "encoder_ffn_dim": 4 * width,
        "decoder_ffn_dim": 4 * width,
        "num_mel_bins": mels,
        "max_source_positions": 1500,
        "max_target_positions": 448,
        "vocab_size": tokenizer.get_vocab_size(),
        "activation_function": "gelu",
        "scale_embedding": False,
        "decoder_start_token_id": start,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end),
    }
    return _save(Path(folder), weights, tokenizer, config, {"eos_token": "<|endoftext|>"})


def _random_weights(shapes: Shapes, size: str, seed: int, scripted: bool) -> dict[str, torch.Tensor]:
    """Full-size weights are generated on the GPU if there is one, so their values depend on the machine."""
    device = "cuda" if size != "tiny" and torch.cuda.is_available() else "cpu"
    generator, weights = torch.Generator(device).manual_seed(seed), {}
    for name, shape in shapes.items():
        values = torch.randn(shape, generator=generator, device=device)
        if name.endswith("norm.weight"):
            values.mul_(0.05).exp_()
        elif name.endswith("bias"):
            values.mul_(0.02)
        elif scripted and "embed_tokens" in name:
            values.sign_()
        else:
            values.div_(math.sqrt(math.prod(shape[1:])))
        if scripted and name.split(".")[-2] in ("o_proj", "down_proj", "out_proj", "fc2"):
            values.mul_(_SCRIPTED_LAYER_GAIN)
        weights[name] = values.to(torch.bfloat16).cpu()
    return weights


def _tokenizer(size: int, script: str | None) -> Tokenizer:
    """Byte-level. The script's words and the history's shorter ones are whole, and the rest is cut into
    short runs, which comes to about four characters a token."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False)
    texts = [INSTRUCTIONS, REPLY, TRANSCRIPT, script or "", "system user assistant"]
    texts += re.findall(r"\b\w{1,7}\b", " ".join(text for _, text in history(0)))
    words = sorted(set(re.findall(r"[A-Za-z]+", " ".join(texts))))
    runs = (
        "".join(letters)
        for length in range(1, 5)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    tokens = dict.fromkeys(sorted(split.alphabet()))
    for word in itertools.chain(words, itertools.islice(runs, size)):
        tokens |= {word: None, f"Ġ{word}": None}  # Ġ is a space
    vocabulary = dict(zip(tokens, range(size), strict=False))
    # With no prefix, WordPiece takes the longest token that fits. It never needs its unknown one.
    tokenizer = Tokenizer(
        models.WordPiece(
            vocabulary, unk_token="?", continuing_subword_prefix="", max_input_chars_per_word=1000
        )
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.ByteLevel()
    return tokenizer


def _save(
    folder: Path,
    weights: dict[str, torch.Tensor],
    tokenizer: Tokenizer,
    config: dict[str, Any],
    tokenizer_config: dict[str, Any],
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    named = {f"model.{name}": tensor for name, tensor in weights.items()}
    save_file(named, folder / "model.safetensors", {"format": "pt"})
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    files = {
        "config.json": {**config, "dtype": "bfloat16", "random_weights": True},
        "tokenizer_config.json": {**tokenizer_config, "tokenizer_class": "PreTrainedTokenizerFast"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder
