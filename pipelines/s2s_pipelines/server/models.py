"""What the routes share: the models, and the work that is in progress on them."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Any, Literal

from s2s import Handler
from s2s_pipelines.config import Config
from s2s_pipelines.loading.assistant import BaseAssistant
from s2s_pipelines.loading.handlers import load_stage
from s2s_pipelines.server import memory
from s2s_pipelines.server.capacity import Capacity
from s2s_pipelines.server.metrics import Metrics
from s2s_pipelines.server.registry import CallRegistry

log = logging.getLogger(__name__)


@dataclass
class Models:
    """The server answers while they load, so they start out missing. The counts belong to the event loop."""

    config: Config
    tts_only: bool = False
    assistant: BaseAssistant | None = None
    tts: Handler[Any, Any] | None = None  # set last, so it says that all is loaded
    speech_requests: int = 0
    calls: CallRegistry = field(init=False)
    metrics: Metrics = field(default_factory=Metrics)

    def __post_init__(self) -> None:
        self.calls = CallRegistry(self.config.server, lambda: self.assistant.stuck if self.assistant else 0)

    @property
    def status(self) -> Literal["loading", "ready", "restarting", "unreachable", "draining"]:
        if self.calls.draining:
            return "draining"
        if self.tts is None:
            return "loading"
        loaded = self.assistant or self.tts
        if not loaded.ready:
            return "restarting"
        return "ready" if loaded.reachable else "unreachable"

    @property
    def busy(self) -> int:
        return len(self.calls) + self.speech_requests

    async def hang_up(self, call_id: str) -> bool:
        """False if there is no such call."""
        return self.calls.hang_up(call_id)

    async def report(self) -> bytes:
        """The metrics, as Prometheus reads them."""
        return await asyncio.to_thread(self.metrics.report)

    def load(self) -> None:
        if self.tts_only:
            self.tts = load_stage(self.config, "tts")
        else:
            self.assistant = self.assistant or BaseAssistant(self.config)
            self.metrics.watch(self.assistant)
            self.assistant.on_event(memory.count_ended_calls)
            capacity = Capacity.choose(self.config.server.max_calls, self.assistant.stage_limits)
            self.calls.capacity = capacity
            log.info("Calls at once: %d, %s", capacity.calls, capacity.reason)
            self.tts = self.assistant.tts

    def close(self) -> None:
        if loaded := self.assistant or self.tts:
            loaded.close()
