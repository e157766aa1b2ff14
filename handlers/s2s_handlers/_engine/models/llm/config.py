"""What an LLM's config.json says. It works without torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s_handlers._engine.common.config import CheckpointError, RopeScaling, StackConfig


@dataclass(frozen=True)
class LLMConfig:
    stack: StackConfig
    vocabulary: int
    positions: int
    tied: bool  # the output layer is the embedding table


def read_config(folder: Path) -> LLMConfig:
    try:
        fields = json.loads((folder / "config.json").read_bytes())
        if not (feature := _unsupported(fields)):
            return _parse(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"Cannot read {folder / 'config.json'}: {reason}") from error
    raise CheckpointError(
        f"The engine runs dense Qwen3 and Llama models, and this one has {feature}. "
        "Use llm.type=transformers, or serve it with vLLM and use llm.type=openai"
    )


def _rope(fields: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 keeps it all in `rope_parameters`, and 4 in two keys."""
    given = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
    return {"rope_theta": fields.get("rope_theta", 10_000), "rope_type": given.get("type", "default")} | given


def _unsupported(fields: dict[str, Any]) -> str | None:
    family, rope = fields["model_type"], _rope(fields)["rope_type"]
    features = {
        f"the model type {family!r}": family not in ("qwen3", "llama"),
        "quantized weights": fields.get("quantization_config") or fields.get("quantization"),
        "biases": fields.get("attention_bias") or fields.get("mlp_bias"),
        "a sliding window": fields.get("use_sliding_window"),
        f"{rope} RoPE scaling": rope not in ("default", "llama3"),
        "another activation than SiLU": fields.get("hidden_act", "silu") != "silu",
    }
    return next((name for name, present in features.items() if present), None)


def _parse(fields: dict[str, Any]) -> LLMConfig:
    rope, heads, scaling = _rope(fields), fields["num_attention_heads"], None
    if rope["rope_type"] == "llama3":
        keys = "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"
        scaling = RopeScaling(*(rope[key] for key in keys))
    stack = StackConfig(
        layers=fields["num_hidden_layers"],
        width=fields["hidden_size"],
        mlp_width=fields["intermediate_size"],
        heads=heads,
        kv_heads=fields.get("num_key_value_heads") or heads,
        head_size=fields.get("head_dim") or fields["hidden_size"] // heads,
        rope_base=rope["rope_theta"],
        epsilon=fields["rms_norm_eps"],
        head_norms=fields["model_type"] == "qwen3",
        rope_scaling=scaling,
    )
    tied = fields.get("tie_word_embeddings", False)
    return LLMConfig(stack, fields["vocab_size"], fields["max_position_embeddings"], tied)
