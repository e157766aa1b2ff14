"""How many calls a server admits. docs/performance.md has the measurements behind the constants."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Self

# All calls share one interpreter, and so about one core, however quick the models are.
PROCESS_CALLS = 32  # over WebSockets
WEBRTC_COST = 2.5  # in WebSocket calls


@dataclass(frozen=True)
class Capacity:
    calls: int = PROCESS_CALLS
    reason: str = ""  # for the log
    is_default: bool = True

    @classmethod
    def choose(cls, max_calls: int | None, stage_limits: Callable[[], Mapping[str, int]]) -> Self:
        """`server.max_calls` if it is set, and otherwise the least that any part can serve."""
        if max_calls is not None:
            return cls(max_calls, "as server.max_calls says", is_default=False)
        limits = {f"the {stage} stage": calls for stage, calls in stage_limits().items()}
        limits["one process"] = PROCESS_CALLS
        part = min(limits, key=limits.__getitem__)
        reason = f"which is what {part} can serve smoothly here; server.max_calls overrides that"
        return cls(max(limits[part], 1), reason)

    def is_full(self, costs: Collection[float], stuck_jobs: int) -> bool:
        """`costs` has one for each open call."""
        return len(costs) + stuck_jobs >= self.calls or (self.is_default and sum(costs) >= PROCESS_CALLS)
