"""What the routes share: the models, and the work that is in progress on them."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from s2s import Handler
from s2s_pipelines.assistant import Assistant, load_stage
from s2s_pipelines.config import Config
from s2s_pipelines.server.capacity import Capacity
from s2s_pipelines.server.metrics import Metrics

if TYPE_CHECKING:  # WebRTC imports aiortc and PyAV, which a server can do without
    from s2s.transports.realtime.session import Session
    from s2s.transports.realtime.webrtc import WebRTCCall

log = logging.getLogger(__name__)


@dataclass
class Models:
    """The server answers while they load, so they start out missing. The counts belong to the event loop."""

    config: Config
    tts_only: bool = False
    assistant: Assistant | None = None
    tts: Handler[Any, Any] | None = None  # set last, so it says that all is loaded
    draining: bool = False  # refuse new work
    speech_requests: int = 0
    capacity: Capacity = field(default_factory=Capacity)
    sessions: dict["Session", float] = field(default_factory=dict)  # those that are open, and what each costs
    peers: dict[str, "WebRTCCall"] = field(default_factory=dict)  # the WebRTC calls among them, by id
    metrics: Metrics = field(default_factory=Metrics)

    @property
    def status(self) -> Literal["loading", "ready", "restarting", "unreachable", "draining"]:
        if self.draining:
            return "draining"
        if self.tts is None:
            return "loading"
        loaded = self.assistant or self.tts
        if not loaded.ready:
            return "restarting"
        return "ready" if loaded.reachable else "unreachable"

    @property
    def busy(self) -> int:
        return len(self.sessions) + self.speech_requests

    @property
    def full(self) -> bool:
        stuck = self.assistant.stuck if self.assistant else 0
        return self.capacity.is_full(self.sessions.values(), stuck)

    async def hang_up(self, call_id: str) -> bool:
        """False if there is no such call."""
        if call := self.peers.get(call_id):
            call.hang_up()
        return call is not None

    async def report(self) -> bytes:
        """The metrics, as Prometheus reads them."""
        return await asyncio.to_thread(self.metrics.report)

    def load(self) -> None:
        if self.tts_only:
            self.tts = load_stage(self.config, "tts")
        else:
            self.assistant = self.assistant or Assistant(self.config)
            self.metrics.watch(self.assistant)
            self.capacity = Capacity.choose(self.config.server.max_calls, self.assistant.stage_limits)
            log.info("Calls at once: %d, %s", self.capacity.calls, self.capacity.reason)
            self.tts = self.assistant.tts

    def close(self) -> None:
        if loaded := self.assistant or self.tts:
            loaded.close()
