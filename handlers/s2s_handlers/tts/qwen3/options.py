"""The options that a request may override, and the settings that result for one job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from s2s import SettingError
from s2s_handlers._engine.models.qwen3_tts.network.config import ModelConfig, Sampling
from s2s_handlers._engine.models.qwen3_tts.network.prompt import Voice

Temperature = Annotated[float, Field(ge=0, le=100)]
TopK = Annotated[int, Field(ge=0)]
TopP = Annotated[float, Field(gt=0, le=1)]
Penalty = Annotated[float, Field(ge=0.01, le=100)]
Frames = Annotated[int, Field(ge=1)]
TextFeed = Literal["whole", "streamed"]

LANGUAGE_NAMES = {
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fr": "french",
    "it": "italian",
    "ja": "japanese",
    "ko": "korean",
    "pt": "portuguese",
    "ru": "russian",
    "zh": "chinese",
}


class Options(BaseModel):
    """The keys of `Settings.tts_options`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    language: str | None
    temperature: Temperature
    top_k: TopK
    top_p: TopP
    repetition_penalty: Penalty
    subtalker_temperature: Temperature | None
    subtalker_top_k: TopK
    subtalker_top_p: TopP
    seed: int | None
    max_frames: Frames | None
    text_feed: TextFeed | None
    trim_silence: bool
    ignore_eos: bool = False
    chunk_frames: Annotated[tuple[Frames, ...], Field(min_length=1)] | None = None

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "Options":
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = str(problem["loc"][0])
            if key not in cls.model_fields:
                raise SettingError(key, f"Qwen3-TTS has no option {key!r}.") from None
            raise SettingError(key, f"{key} cannot be {values[key]!r}: {problem['msg']}.") from None

    def sampling(self) -> Sampling:
        subtalker = self.subtalker_temperature
        if subtalker is None:
            subtalker = Sampling.predictor_temperature if self.temperature else 0
        talker = self.temperature, self.top_k, self.top_p, self.repetition_penalty
        return Sampling(*talker, subtalker, self.subtalker_top_k, self.subtalker_top_p)


@dataclass(frozen=True)
class SpeechSettings:
    """The resolved settings for all of one job's utterances."""

    options: Options
    voice: Voice
    language: str
    instruction: str
    streamed: bool


def language_name(config: ModelConfig, language: str) -> str | None:
    """The model's name for an ISO code or a name, or None if it does not speak that language."""
    name = language.lower()
    name = LANGUAGE_NAMES.get(name.partition("-")[0], name)
    return name if name == "auto" or name in config.languages else None
