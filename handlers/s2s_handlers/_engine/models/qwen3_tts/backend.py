"""The interface between Qwen3-TTS's runner and the code that runs its networks.

Each 80 ms frame takes three steps. The talker, a transformer, gives the logits of the frame's first code. The
code predictor samples all 16 codes. The codec turns the codes into audio.
"""

from dataclasses import dataclass
from typing import Protocol

from s2s_handlers._engine.common.config import PAGE_SIZE

from .messages import Samples
from .network.config import ModelConfig
from .network.prompt import Codes
from .sequence import Batch, SpeechSequence

MAX_CONTEXT = 32_768  # the model's own limit


@dataclass(frozen=True)
class Limits:
    streams: int
    batch_rows: int
    batch_frames: int
    pages: int

    @property
    def context(self) -> int:
        return min(self.pages * PAGE_SIZE, MAX_CONTEXT)


class Backend(Protocol):
    """Owns each slot's tensors. It only reads the sequences; the runner updates them.

    An asynchronous backend may also have `start_code_predictor(seq)`, which returns at once with a function
    that waits for the codes. Until that is called, the talker and the codec accept `PENDING_FRAME` for them.
    """

    config: ModelConfig
    limits: Limits

    def open(self, seq: SpeechSequence) -> int:
        """Reset the sequence's slot. Returns how many reference frames its codec has already decoded."""

    def run_talker(self, batch: Batch) -> None:
        """Prefill or decode each sequence's next inputs. It may return before the device has finished."""

    def run_code_predictor(self, sequences: list[SpeechSequence]) -> Codes:
        """[sequences, 16]: each one's next frame. A negative code means that the logits were not finite."""

    def run_codec(self, batch: Batch) -> Samples:
        """[frames, 1920] in float32: each sequence's next frames, in the batch's order."""
