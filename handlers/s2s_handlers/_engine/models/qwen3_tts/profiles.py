"""Named trade-offs between time to first audio and throughput."""

import hashlib
import os
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

ProfileName = Literal["ttfa", "balanced", "throughput"]
ENVIRONMENT_PREFIX = "S2S_QWEN3_"


class Profile(BaseModel):
    """The sizes are upper bounds: the engine lowers them to fit the GPU's memory and speed."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    chunk_frames: tuple[Annotated[int, Field(ge=1, le=128)], ...] = Field((2, 2, 4, 8), min_length=1)
    # A stream this close to an underrun goes before new ones. It allows for a client that drops frame 0.
    margin_ms: float = Field(130, ge=0)
    max_streams: int = Field(256, ge=1, le=1024)
    batch_rows: int = Field(128, ge=1, le=512)  # in one step of the talker or code predictor
    batch_frames: int = Field(32, ge=1, le=56)  # in one codec step; see RING_ROWS for the limit
    memory_gb: float | None = Field(None, gt=0)  # of GPU memory, for the whole engine process
    codec_dtype: Literal["float16", "float32"] = "float16"
    kernels: Literal["fast", "plain"] = "fast"

    @field_validator("chunk_frames", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.strip("[] ").split(",") if isinstance(value, str) else value

    def describe(self) -> str:
        text = self.model_dump_json()
        return f"{text}, SHA-256 {hashlib.sha256(text.encode()).hexdigest()}"


PROFILES: Mapping[str, Profile] = {
    "ttfa": Profile(),
    "balanced": Profile(chunk_frames=(4, 4, 8, 16), margin_ms=200, max_streams=384, batch_frames=48),
    "throughput": Profile(
        chunk_frames=(12, 24), margin_ms=400, max_streams=512, batch_rows=256, batch_frames=48
    ),
}


def resolve_profile(
    name: str = "ttfa", overlay: Mapping[str, Any] | None = None, environment: Mapping[str, str] = os.environ
) -> Profile:
    """Apply the overlay and then the environment to the named profile. A bad setting raises ValueError."""
    values = {key: (value, f"the engine's {key}") for key, value in (overlay or {}).items()}
    for variable, value in environment.items():
        if variable == ENVIRONMENT_PREFIX + "PROFILE":
            name = value
        elif variable.startswith(ENVIRONMENT_PREFIX):
            values[variable.removeprefix(ENVIRONMENT_PREFIX).lower()] = value, variable
    if name not in PROFILES:
        raise ValueError(f"There is no profile {name!r}; choose from {', '.join(PROFILES)}")
    for key, (value, source) in values.items():
        if key not in Profile.model_fields:
            nearest = get_close_matches(str(key), Profile.model_fields, n=1, cutoff=0)[0]
            raise ValueError(f"Cannot set {source}: there is no such setting; did you mean {nearest}?")
        if isinstance(value, bool):
            raise ValueError(f"Cannot set {source} to {value}: it does not take true or false")
    try:
        return Profile(**PROFILES[name].model_dump() | {key: value for key, (value, _) in values.items()})
    except ValidationError as error:
        problem = error.errors()[0]
        value, source = values[str(problem["loc"][0])]
        raise ValueError(f"Cannot set {source} to {value!r}: {problem['msg']}") from None
