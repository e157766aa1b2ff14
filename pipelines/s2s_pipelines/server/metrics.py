"""What a server's operator sees: Prometheus metrics, and a log line for each reply. It only listens."""

import json
import logging
import time
from dataclasses import asdict
from functools import partial

from fastapi import FastAPI
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from s2s import events
from s2s.call.call import Call
from s2s.jobs import counts
from s2s_pipelines.loading.assistant import BaseAssistant
from s2s_pipelines.server.metric_totals import Family, as_families

log = logging.getLogger(__name__)

_SECONDS = (0.01, 0.015, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.25, 1.5, 2, 3, 5, 10)
_SPEECH = "/v1/audio/speech"
_COUNTED = {_SPEECH, "/v1/audio/speech/ws", "/v1/audio/transcriptions", "/v1/realtime", "/v1/realtime/calls"}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, namespace="s2s", registry=registry)
        gauge = partial(Gauge, namespace="s2s", registry=registry)
        histogram = partial(Histogram, namespace="s2s", registry=registry, buckets=_SECONDS)
        self._delay = histogram("delay_seconds", "Until a reply sounds.", ["stage"])
        self._first_audio = histogram("speech_delay_seconds", "Until speech is sent.")
        self._requests = counter("requests", "By HTTP status or close code.", ["route", "status"])
        self._calls = counter("calls", "Calls begun.")
        self._turns = counter("turns", "Users' turns: committed, or why dropped.", ["outcome"])
        self._replies = counter("replies", "Replies ended.", ["outcome"])
        self._tools = counter("tool_runs", "Runs of the server's tools.", ["outcome"])
        self._underruns = counter("underruns", "Times that a reply ran out of audio.")
        self._errors = counter("errors", "Failures of a stage.", ["stage"])
        self._recoveries = counter("recoveries", "Failures that cost the caller nothing.", ["stage"])
        self._open = gauge("open_calls", "Calls in progress.")
        self._backlog = gauge("backlog_seconds", "Audio not yet heard, in the call that is furthest behind.")
        jobs = gauge("jobs", "Jobs at work or waiting.", ["stage"])
        for stage in ("stt", "turn", "llm", "tts"):
            jobs.labels(stage).set_function(partial(counts.running, stage))

    def watch(self, assistant: BaseAssistant) -> None:
        assistant.on_event(self._count)
        assistant.on_event(TurnLog(assistant.config.server.log_transcripts))
        self._open.set_function(lambda: len(assistant.calls))
        self._backlog.set_function(lambda: max([0.0, *(call.backlog for call in assistant.calls.copy())]))

    def mount(self, app: FastAPI) -> None:
        app.add_middleware(lambda inner: partial(self._count_request, inner))

    def report(self) -> bytes:
        return generate_latest(self._registry)

    def families(self) -> list[Family]:
        return as_families(self._registry.collect())

    def _count(self, call: Call, event: events.Event) -> None:
        match event:
            case events.CallStarted():
                self._calls.inc()
            case events.TurnCommitted():
                self._turns.labels("committed").inc()
            case events.TurnDropped(reason=reason):
                self._turns.labels(reason).inc()
            case events.ReplySounding(delays=delays):
                for stage, ms in _parts(delays).items():
                    self._delay.labels(stage).observe(ms / 1000)
            case events.ReplyEnded(outcome=outcome, underruns=underruns):
                self._replies.labels(outcome).inc()
                self._underruns.inc(underruns)
            case events.ToolFinished(failed=failed):
                self._tools.labels("failed" if failed else "completed").inc()
            case events.Fault("stage_failed", stage=stage):
                self._errors.labels(stage).inc()
            case events.Recovered(stage=stage):
                self._recoveries.labels(stage).inc()

    async def _count_request(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Plain ASGI. It counts when a request is over, so that no audio waits for it."""
        if scope.get("path") not in _COUNTED:
            return await app(scope, receive, send)
        began, answered, status = time.monotonic(), 0.0, None

        async def watched(message: Message) -> None:
            nonlocal answered, status
            if message["type"] in ("http.response.start", "websocket.close"):
                answered, status = time.monotonic(), message.get("status") or message.get("code")
            await send(message)

        scope["s2s.plain_send"] = send  # for a call's many messages, which need no counting
        try:
            await app(scope, receive, watched)
        finally:
            del scope["s2s.plain_send"]  # a reference cycle; thousands of them make a collection stall audio
            self._requests.labels(scope["path"], status or "none").inc()
            if scope["path"] == _SPEECH and status == 200:  # its status waits for the first audio
                self._first_audio.observe(answered - began)


class TurnLog:
    def __init__(self, with_words: bool) -> None:
        self._with_words = with_words
        self._notes: dict[str, list[str]] = {}  # by call: what led to its next reply

    def __call__(self, call: Call, event: events.Event) -> None:
        match event:
            case events.TurnCommitted(text=text) | events.MessageAdded(role="user", text=text):
                if self._with_words:
                    self._notes[call.id] = [f"user={_quoted(text)}"]
            case events.ToolFinished(call=tool, failed=failed):
                self._notes.setdefault(call.id, []).append(f"tool{'_failed' * failed}={_quoted(tool.name)}")
            case events.ReplyEnded():
                fields = [f"call={call.id}", f"outcome={event.outcome}"]
                fields += [f"{k}_ms={ms}" for k, ms in _parts(event.delays).items()] if event.delays else []
                fields += [f"seconds={event.seconds:.1f}", f"underruns={event.underruns}"]
                fields += self._notes.pop(call.id, [])
                fields += [f"assistant={_quoted(event.text)}"] if self._with_words else []
                log.info("%s", " ".join(fields))
            case events.Fault("stage_failed", message):
                log.warning("call=%s error=%s", call.id, _quoted(message))
            case events.Recovered(message):
                log.warning("call=%s recovered=%s", call.id, _quoted(message))
            case events.HistoryTrimmed(shortened, removed):
                log.info(
                    "call=%s history_shortened=%d history_removed=%d", call.id, len(shortened), len(removed)
                )
            case events.CallEnded():
                self._notes.pop(call.id, None)


def _parts(delays: events.Delays) -> dict[str, int]:
    """A reply that follows no speech (a greeting, typing, a tool's result) has no voice-to-voice."""
    parts = {name.removesuffix("_ms"): ms for name, ms in asdict(delays).items()}
    return parts if delays.vad_ms or delays.stt_ms else {stage: parts[stage] for stage in ("llm", "tts")}


def _quoted(text: str) -> str:
    """Words must not end the line, or steer a terminal."""
    return json.dumps(text, ensure_ascii=not text.isprintable())
