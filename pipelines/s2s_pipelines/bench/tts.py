"""The speech benchmark's method: a warm-up, requests one at a time, then open-loop Poisson load."""

import asyncio
import gc
import itertools
import logging
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2s import S2SError, SettingError
from s2s.transports.speech.encoding import RATE
from s2s_pipelines.bench.tts_listener import FRAME_SAMPLES, LISTENERS, Listener
from s2s_pipelines.bench.tts_targets import InProcess, OverHttp, Refused
from s2s_pipelines.bench.tts_text import MEAN_CHARS, sentences

log = logging.getLogger(__name__)

# The benchmark's standard request. Fields that a target does not support are left out, and listed as such.
_STANDARD_FIELDS = {
    "voice": "ryan",
    "stream": True,
    "non_streaming_mode": False,
    "skip_fixed_bootstrap_audio": False,  # the client, not the server, decides which audio counts as first
    "ignore_eos": True,  # max_new_tokens then forces one frame per character
}
_CONNECT_AHEAD_SECONDS = 0.05
_WARM_UP_SECONDS = 2.0
_GAPS_LISTED = 50


@dataclass(frozen=True)
class Plan:
    loads: Sequence[tuple[float, float]]  # requests per second, and for how many seconds
    alone: int  # requests sent one at a time
    timeout: float  # for each request
    seed: int
    fields: Mapping[str, Any]  # from --field; these are never left out
    format: str = "pcm"  # a key of LISTENERS


class Benchmark:
    def __init__(self, target: InProcess | OverHttp, plan: Plan, model: str, random_weights: bool) -> None:
        self._target, self._plan, self._random_weights = target, plan, random_weights
        self._required = {"model": model, "voice": "alloy", "response_format": plan.format}
        self._standard = dict(_STANDARD_FIELDS)
        self._texts = sentences(plan.seed)
        self._rng = random.Random(plan.seed)

    async def run(self) -> dict[str, Any]:
        first = await self._first_request()
        if self._plan.loads:
            await self._load(min(self._plan.loads)[0], _WARM_UP_SECONDS)
        result = {
            "first_audio_is": "the second frame" if self._random_weights else "the first audible sample",
            "request": self._fields(),
            "left_out": sorted(_STANDARD_FIELDS.keys() - self._standard.keys()),
            "seed": self._plan.seed,
            "first_request_ms": _ms(first.ttfa),
            "alone": summarise(await self._one_at_a_time()) if self._plan.alone else None,
        }
        loads = []
        for rate, seconds in self._plan.loads:
            log.info("%g requests a second for %g s", rate, seconds)
            loads.append({"rate": rate, "seconds": seconds, **summarise(await self._load(rate, seconds))})
        return {**result, "loads": loads}

    def _fields(self) -> dict[str, Any]:
        return {**self._required, **self._standard, **self._plan.fields}

    def _listener(self, text: str, due: float = 0.0) -> Listener:
        fields = self._fields()
        skipped = 0 if fields.get("skip_fixed_bootstrap_audio") else FRAME_SAMPLES
        frames = fields.get("max_new_tokens", len(text)) if fields.get("ignore_eos") else None
        return LISTENERS[self._plan.format](text, skipped if self._random_weights else None, frames, due)

    async def _send(self, listener: Listener) -> None:
        length = {"max_new_tokens": listener.frames} if listener.frames else {}
        async with asyncio.timeout(self._plan.timeout):
            await self._target.speak({**self._fields(), **length, "input": listener.text}, listener)

    async def _measure(self, listener: Listener) -> Listener:
        try:
            await self._send(listener)
        except Refused as refused:
            listener.finish(f"HTTP {refused.status}")
        except (S2SError, OSError) as error:
            listener.finish("timed out" if isinstance(error, TimeoutError) else str(error))
        else:
            listener.finish()
        return listener

    async def _first_request(self) -> Listener:
        """Also finds out which of the standard fields the target supports."""
        while True:
            listener = self._listener(next(self._texts))
            try:
                await self._send(listener)
            except (Refused, SettingError) as refused:
                field = "ignore_eos" if refused.field == "max_new_tokens" else refused.field
                bad_request = getattr(refused, "status", 400) in (400, 422)
                if not (bad_request and self._standard and field in (None, *self._standard)):
                    raise S2SError(f"The first request was refused. {refused}") from None
                self._standard = {k: v for k, v in self._standard.items() if field and k != field}
            except OSError as error:
                reason = str(error) or f"it took over {self._plan.timeout:g} s; raise --timeout"
                raise S2SError(f"The first request failed: {reason}.") from None
            else:
                listener.finish()
                if listener.wrong_length:  # many servers ignore fields that they do not know
                    self._standard.pop("ignore_eos", None)
                return listener

    async def _one_at_a_time(self) -> list[Listener]:
        texts = itertools.islice((text for text in self._texts if len(text) == MEAN_CHARS), self._plan.alone)
        return [await self._measure(self._listener(text)) for text in list(texts)]

    async def _load(self, rate: float, seconds: float) -> list[Listener]:
        """Open loop: requests are sent on schedule, whether or not earlier ones have finished."""
        arrivals = itertools.accumulate(self._rng.expovariate(rate) for _ in itertools.count())
        script = [(at, next(self._texts)) for at in itertools.takewhile(lambda at: at < seconds, arrivals)]
        gc.collect()
        gc.freeze()  # a full collection would be counted as the server's latency
        try:
            origin = time.perf_counter() + _CONNECT_AHEAD_SECONDS
            requests = []
            async with asyncio.TaskGroup() as group:
                for at, text in script:
                    await asyncio.sleep(origin + at - _CONNECT_AHEAD_SECONDS - time.perf_counter())
                    requests.append(group.create_task(self._measure(self._listener(text, origin + at))))
            return [request.result() for request in requests]
        finally:
            gc.unfreeze()


def summarise(listeners: Sequence[Listener]) -> dict[str, Any]:
    succeeded = [each for each in listeners if not each.error]
    ttfas = [each.ttfa for each in listeners if each.ttfa is not None]
    real_time_factor = _percentile([each.elapsed * RATE / each.samples for each in succeeded], 50)
    span = (
        max(each.arrivals[-1][0] for each in succeeded) - min(each.sent for each in succeeded)
        if succeeded
        else 0
    )
    return {
        "requests": len(listeners),
        "failures": len(listeners) - len(succeeded),
        "underruns": sum(each.underruns > 0 for each in listeners),
        **{f"p{rank}_ms": _ms(_percentile(ttfas, rank)) for rank in (50, 95, 99)},
        "ms_a_frame": real_time_factor and _ms(real_time_factor * FRAME_SAMPLES / RATE),
        "real_time_factor": real_time_factor and round(real_time_factor, 4),
        "chars_a_second": round(sum(len(each.text) for each in succeeded) / span, 1) if span else None,
        "sent_late_p99_ms": _ms(_percentile([e.sent - e.due for e in listeners if e.due and e.sent], 99)),
        "gaps": _gaps(listeners),
        "errors": dict(Counter(each.error for each in listeners if each.error)),
    }


def _gaps(listeners: Sequence[Listener]) -> list[dict[str, float | None]]:
    """Underruns at the same time suggest that the host stalled; at the same request age, the scheduler."""
    began = min((each.sent for each in listeners if each.sent), default=0)
    gaps = sorted((at, length, each.sent) for each in listeners for at, length in each.gaps)
    return [
        {"at_seconds": round(at - began, 3), "ms": _ms(length), "request_age_ms": _ms(at - sent)}
        for at, length, sent in gaps[:_GAPS_LISTED]
    ]


def _percentile(values: Sequence[float], rank: int) -> float | None:
    return float(np.percentile(values, rank)) if values else None


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 2)
