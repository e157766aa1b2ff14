"""What a checkpoint's JSON files say."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from s2s_handlers._engine.common.config import CheckpointError, StackConfig

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 1920
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
FRAME_CODES = 16
CODEBOOK_SIZE = 2048
MIN_FRAMES = 2  # the end code is banned until there are this many
CODEC_FOLDER = "speech_tokenizer"

Kind = Literal["custom_voice", "voice_design", "base"]


@dataclass(frozen=True)
class Sampling:
    """How codes are picked; the defaults are the published ones. A temperature of 0 is greedy."""

    temperature: float = 0.9
    top_k: int = 50  # 0 keeps every code
    top_p: float = 1.0
    repetition_penalty: float = 1.05
    predictor_temperature: float = 0.9
    predictor_top_k: int = 50
    predictor_top_p: float = 1.0


@dataclass(frozen=True)
class CodecConfig:
    transformer: StackConfig
    codebook_width: int  # after the projections; the codebooks themselves have half of it
    latent_width: int
    channels: int  # entering the first stage
    latent_strides: tuple[int, ...]
    stage_strides: tuple[int, ...]


@dataclass(frozen=True)
class Ids:
    """Special tokens: first those of the text vocabulary, then the talker's codec vocabulary."""

    text_pad: int
    text_start: int
    text_end: int
    pad: int
    start: int
    end: int
    think: int
    no_think: int
    think_open: int
    think_close: int


@dataclass(frozen=True)
class ModelConfig:
    kind: Kind
    size: str  # "0b6" or "1b7"
    talker: StackConfig
    predictor: StackConfig
    codec: CodecConfig
    text_vocabulary: int
    text_width: int
    codec_vocabulary: int
    ids: Ids
    languages: Mapping[str, int]
    speakers: Mapping[str, int]
    dialects: Mapping[str, str]  # by speaker, a key of `languages`
    speaker_encoder: Mapping[str, Any]  # as in the JSON; only cloning reads these two
    codec_encoder: Mapping[str, Any]

    @property
    def takes_instructions(self) -> bool:
        return self.kind == "voice_design" or (self.kind == "custom_voice" and self.size != "0b6")


def read_config(folder: Path | str) -> ModelConfig:
    try:
        model, codec = (
            json.loads(Path(folder, part, "config.json").read_bytes()) for part in ("", CODEC_FOLDER)
        )
        return _parse(model, codec)
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = f"its config has no {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{folder} is not a 12 Hz Qwen3-TTS checkpoint: {reason}") from error


def _parse(model: dict[str, Any], codec: dict[str, Any]) -> ModelConfig:
    talker, decoder = model["talker_config"], codec["decoder_config"]
    return ModelConfig(
        kind=model["tts_model_type"],
        size=model["tts_model_size"],
        talker=_stack(talker),
        predictor=_stack(talker["code_predictor_config"]),
        codec=CodecConfig(
            transformer=_stack(decoder),
            codebook_width=decoder["codebook_dim"],
            latent_width=decoder["latent_dim"],
            channels=decoder["decoder_dim"],
            latent_strides=tuple(decoder["upsampling_ratios"]),
            stage_strides=tuple(decoder["upsample_rates"]),
        ),
        text_vocabulary=talker["text_vocab_size"],
        text_width=talker["text_hidden_size"],
        codec_vocabulary=talker["vocab_size"],
        ids=Ids(
            text_pad=model["tts_pad_token_id"],
            text_start=model["tts_bos_token_id"],
            text_end=model["tts_eos_token_id"],
            pad=talker["codec_pad_id"],
            start=talker["codec_bos_id"],
            end=talker["codec_eos_token_id"],
            think=talker["codec_think_id"],
            no_think=talker["codec_nothink_id"],
            think_open=talker["codec_think_bos_id"],
            think_close=talker["codec_think_eos_id"],
        ),
        languages={name.lower(): code for name, code in talker["codec_language_id"].items()},
        speakers={name.lower(): code for name, code in (talker.get("spk_id") or {}).items()},
        dialects={name.lower(): it for name, it in (talker.get("spk_is_dialect") or {}).items() if it},
        speaker_encoder=model.get("speaker_encoder_config") or {},
        codec_encoder=codec["encoder_config"],
    )


def _stack(sizes: dict[str, Any]) -> StackConfig:
    return StackConfig(
        layers=sizes["num_hidden_layers"],
        width=sizes["hidden_size"],
        mlp_width=sizes["intermediate_size"],
        heads=sizes["num_attention_heads"],
        kv_heads=sizes["num_key_value_heads"],
        head_size=sizes["head_dim"],
        rope_base=sizes["rope_theta"],
        epsilon=sizes["rms_norm_eps"],
        window=sizes.get("sliding_window"),
    )
