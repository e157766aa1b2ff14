"""What the routes share: the models, and the work that is in progress on them."""

import asyncio
import logging
import os
import socket
from collections import OrderedDict
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.exceptions import HTTPException

from s2s import Handler
from s2s.call.stages import Stages
from s2s.transports.speech.service import SpeechService
from s2s.transports.transcription.service import TranscriptionService
from s2s_pipelines.config import Config
from s2s_pipelines.config.phone import Twilio
from s2s_pipelines.loading.assistant import BaseAssistant
from s2s_pipelines.loading.handlers import load_stage
from s2s_pipelines.loading.transcription import listening_options, load_listening_stages
from s2s_pipelines.server.capacity import Capacity
from s2s_pipelines.server.ledger import Count, Ledger
from s2s_pipelines.server.memory import Collector
from s2s_pipelines.server.metric_totals import MetricTotals
from s2s_pipelines.server.metrics import Metrics
from s2s_pipelines.server.peers import ANSWER_SECONDS, Peers
from s2s_pipelines.server.registry import CallRegistry
from s2s_pipelines.server.workers import Workers, process_counts

log = logging.getLogger(__name__)

MAX_USED_TICKETS = 50_000


@dataclass
class Models:
    """The server answers while they load, so they start out missing. The counts belong to the event loop."""

    config: Config
    tts_only: bool = False
    assistant: BaseAssistant | None = None
    tts: Handler[Any, Any] | None = None  # set last, so it says that all is loaded
    stt_only: bool = False  # with `tts_only` too, it loads both
    transcription: TranscriptionService | None = None  # set last if there is no TTS
    speech: SpeechService | None = None  # made with its routes, and shared with Wyoming
    owns_process: bool = True  # if not, garbage collection is left to the program that does
    calls: CallRegistry = field(init=False)
    metrics: Metrics = field(default_factory=Metrics)
    collector: Collector = field(default_factory=Collector)
    peers: Peers | None = None  # the server's other processes, if it has any
    _workers: Workers | None = None  # in the main process
    _totals: MetricTotals = field(default_factory=MetricTotals)
    _used_tickets: OrderedDict[str, None] = field(default_factory=OrderedDict)  # in the main process
    _closing: ExitStack = field(default_factory=ExitStack)

    def __post_init__(self) -> None:
        self.calls = CallRegistry(self.config.server, lambda: self.assistant.stuck if self.assistant else 0)

    @property
    def has_stt(self) -> bool:
        return self.stt_only or not self.tts_only

    @property
    def has_tts(self) -> bool:
        return self.tts_only or not self.stt_only

    @property
    def has_llm(self) -> bool:
        return not (self.stt_only or self.tts_only)

    @property
    def twilio(self) -> Twilio | None:
        return self.config.phone.twilio if self.has_llm else None

    @property
    def status(self) -> Literal["loading", "ready", "restarting", "unreachable", "draining"]:
        if self.calls.draining:
            return "draining"
        if (self.tts if self.has_tts else self.transcription) is None:
            return "loading"
        loaded = [self.assistant] if self.assistant else [it for it in (self.transcription, self.tts) if it]
        if not all(part.ready for part in loaded):
            return "restarting"
        return "ready" if all(part.reachable for part in loaded) else "unreachable"

    @property
    def speech_requests(self) -> int:
        """In this process."""
        return int(self.calls.ledger.own(Count.REQUESTS))

    @speech_requests.setter
    def speech_requests(self, count: int) -> None:
        self.calls.ledger.set(Count.REQUESTS, count)

    @property
    def speech_requests_elsewhere(self) -> int:
        return int(self.calls.ledger.total(Count.REQUESTS)) - self.speech_requests

    @property
    def busy(self) -> int:
        """The calls and requests of the whole server."""
        return int(self.calls.ledger.total(Count.CALLS) + self.calls.ledger.total(Count.REQUESTS))

    async def hang_up(self, call_id: str) -> bool:
        """False if there is no such call."""
        return self.calls.hang_up(call_id) or any(await self._ask_others("hang_up", call_id))

    async def use_once(self, ticket: str) -> bool:
        """False if any of the server's processes has used that ticket."""
        if self.peers and self.peers.number:
            return bool(await self.peers.ask(0, "use_once", ticket))
        if ticket in self._used_tickets:
            return False
        self._used_tickets[ticket] = None
        if len(self._used_tickets) > MAX_USED_TICKETS:
            self._used_tickets.popitem(last=False)
        return True

    async def report(self) -> bytes:
        """The metrics, as Prometheus reads them."""
        if self.peers is None:
            return await asyncio.to_thread(self.metrics.report)
        if self._workers:
            reports = [await self.answer_peer("own_report"), *await self._ask_others("own_report")]
            return await asyncio.to_thread(self._totals.report, dict(filter(None, reports)))
        if (report := await self.peers.ask(0, "report", seconds=2 * ANSWER_SECONDS)) is None:
            raise HTTPException(504, "The server's main process gave no answer.")
        return str(report).encode()

    async def answer_peer(self, question: str, id: str = "") -> Any:
        if question == "hang_up":
            return self.calls.hang_up(id)
        if question == "use_once":
            return await self.use_once(id)
        if question == "own_report":
            return os.getpid(), await asyncio.to_thread(self.metrics.families)
        return (await self.report()).decode()

    def load(self, listener: socket.socket | None = None) -> None:
        """With the server's `listener`, it also starts worker processes if the config calls for them."""
        if self.stt_only:
            service = self._transcribe_with(load_listening_stages(self.config, self._closing))
            self.calls.capacity = Capacity.choose(
                self.config.server.max_calls, service.stage_limits, range(1, 2)
            )
            self.transcription = service
        if self.tts_only:
            self.tts = load_stage(self.config, "tts")
        if self.has_llm:
            assistant = self._load_assistant()
            processes = process_counts(self.config) if listener else range(1, 2)
            capacity = Capacity.choose(self.config.server.max_calls, assistant.stage_limits, processes)
            self.calls.capacity = capacity
            log.info("Calls at once: %d, %s", capacity.calls, capacity.reason)
            if listener and capacity.processes > 1:
                log.info("Taking calls in %d processes", capacity.processes)
                self._workers = Workers(self.config, listener, capacity, self.calls.ledger)
                self.peers = self._workers.peers
                self._workers.start()
            self.tts = assistant.tts

    def load_as_worker(self, capacity: Capacity, ledger: Ledger, peers: Peers) -> None:
        self.calls.capacity, self.calls.ledger, self.peers = capacity, ledger, peers
        self.tts = self._load_assistant().tts

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        if loaded := self.assistant or self.tts:
            loaded.close()
        self._closing.close()

    def _load_assistant(self) -> BaseAssistant:
        self.assistant = self.assistant or BaseAssistant(self.config)
        self.metrics.watch(self.assistant)
        self.assistant.on_event(self.collector.count_ended_calls)
        self.transcription = self._transcribe_with(self.assistant.stages)
        return self.assistant

    def _transcribe_with(self, stages: Stages) -> TranscriptionService:
        listeners = [self.collector.count_ended_calls]
        return TranscriptionService(stages, *listening_options(self.config), listeners)

    async def _ask_others(self, *question: str) -> list[Any]:
        if not (peers := self.peers):
            return []
        return await asyncio.gather(*(peers.ask(number, *question) for number in peers.others))
