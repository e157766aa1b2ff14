"""Trims the silence at the start of an utterance, and detects when it has been silent for too long."""

import numpy as np

from s2s import S2SError
from s2s.messages import Samples
from s2s_handlers._engine.models.qwen3_tts.network.config import SAMPLE_RATE

AUDIBLE = 0.01  # of full scale
LEAD_IN = SAMPLE_RATE * 40 // 1000  # kept before the first audible sample, for a soft onset
LONGEST_PAUSE_SECONDS = 4


class SilenceTracker:
    def __init__(self, trim: bool) -> None:
        self.heard = False
        self._trim_leading = trim
        self._quiet = 0  # samples in the latest run of silent chunks
        self._lead_in: Samples = np.zeros(0, np.float32)

    @property
    def silent_too_long(self) -> bool:
        return self._quiet >= LONGEST_PAUSE_SECONDS * SAMPLE_RATE

    def trim(self, samples: Samples) -> Samples:
        """Returns the part of the next chunk to play, which may be empty."""
        levels = np.abs(samples)
        if not np.isfinite(peak := levels.max()):
            raise S2SError("Qwen3-TTS made NaN samples. Try tts.dtype=float32, or fetch the model again.")
        audible = peak > AUDIBLE
        self._quiet = 0 if audible else self._quiet + len(samples)
        if self._trim_leading and not self.heard:
            onset = len(self._lead_in) + (int((levels > AUDIBLE).argmax()) if audible else len(samples))
            samples = np.concatenate([self._lead_in, samples])[max(0, onset - LEAD_IN) :]
            if not audible:
                self._lead_in, samples = samples, samples[:0]
        self.heard = self.heard or bool(audible)
        return samples
