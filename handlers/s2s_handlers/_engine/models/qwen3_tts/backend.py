"""What the runner needs of a device."""

from dataclasses import dataclass
from typing import Protocol

from s2s_handlers._engine.common.config import PAGE_ROWS

from .messages import Samples
from .network.config import ModelConfig
from .network.prompt import Codes
from .sequence import Row, Shares

MAX_CONTEXT = 32_768  # the model's own limit


@dataclass(frozen=True)
class Limits:
    streams: int
    batch_rows: int
    batch_frames: int
    pages: int

    @property
    def context(self) -> int:
        return min(self.pages * PAGE_ROWS, MAX_CONTEXT)


class Backend(Protocol):
    """Keeps each slot's tensors. It reads rows and leaves advancing them to the runner.

    One whose device works by itself may also have `predict_ahead(row)`. That returns at once, with a function
    that waits for what `predict` would give; until then, `talk` and `render` take `DRAWING` for that frame.
    """

    config: ModelConfig
    limits: Limits

    def open(self, row: Row) -> int:
        """Start the row's slot afresh. Returns how many reference frames its codec has seen already."""

    def talk(self, shares: Shares) -> None:
        """Feed each row its next inputs. It may return before the device has finished."""

    def predict(self, rows: list[Row]) -> Codes:
        """[rows, 16]: each row's next frame, with a negative code where the logits were not finite."""

    def render(self, shares: Shares) -> Samples:
        """[frames, 1920] in float32: each row's next frames, one row after the other."""
