"""Makes a voice from a recording, with the encoders of a Base checkpoint."""

from pathlib import Path

import numpy as np

from s2s import Audio, S2SError
from s2s.audio import resample, silence
from s2s_handlers._engine.common.config import CheckpointError
from s2s_handlers._engine.models.qwen3_tts.network.config import (
    SAMPLE_RATE,
    read_config,
)
from s2s_handlers._engine.models.qwen3_tts.network.prompt import Voice

from .silence import AUDIBLE

SHORTEST_SECONDS, LONGEST_SECONDS, LONGEST_TRANSCRIPT = 1, 60, 2000


def check_recording(recording: Audio, transcript: str) -> None:
    if not SHORTEST_SECONDS <= recording.seconds <= LONGEST_SECONDS:
        raise S2SError(
            f"The recording lasts {recording.seconds:.1f} s, and a voice needs {SHORTEST_SECONDS} to "
            f"{LONGEST_SECONDS} s. A sentence or two of clear speech is enough."
        )
    if not np.abs(recording.samples).max() > AUDIBLE:
        raise S2SError("The recording is silent.")
    if len(transcript) > LONGEST_TRANSCRIPT:
        raise S2SError(f"The transcript is longer than {LONGEST_TRANSCRIPT} characters.")


def clone(model: Path, recording: Audio, transcript: str = "") -> Voice:
    """With a transcript the clone is in-context; without one, it is only the speaker vector."""
    import torch

    from s2s_handlers._engine.models.qwen3_tts.network.load import load_codec_encoder, load_speaker_encoder

    samples = resample(recording, SAMPLE_RATE).samples
    try:
        if read_config(model).kind != "base":
            raise S2SError(f"Cloning needs a Base checkpoint, and {model} is not one.")
        vector = load_speaker_encoder(model)(torch.tensor(samples)).numpy()
        if not transcript.strip():
            return Voice(vector=vector)
        # Speech continues from these frames, so after an abrupt ending it would start with that sound.
        padded = np.concatenate([samples, silence(SAMPLE_RATE // 2)])
        frames = load_codec_encoder(model)(torch.tensor(padded)).numpy()
    except CheckpointError as error:
        raise S2SError(str(error)) from error
    return Voice(vector=vector, frames=frames, transcript=transcript.strip())
