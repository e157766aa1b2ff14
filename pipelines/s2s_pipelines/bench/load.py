"""The load benchmark: many callers at once, in processes of their own, against one server."""

import asyncio
import gc
import math
import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from s2s import S2SError
from s2s_pipelines.bench.call_client import Target
from s2s_pipelines.bench.load_caller import LoadCaller, Outcome, Plan, Question
from s2s_pipelines.bench.load_script import history

CALLERS_PER_PROCESS = 25
TURN_SECONDS = 11.0  # a question, its reply and the pause. Starts are spread over one turn
TAIL_SECONDS = 17.0  # for the last measured reply to play, and the next to be interrupted
_SETTLE_SECONDS = 20.0


@contextmanager
def caller_processes(most_callers: int) -> Iterator[list[Connection]]:
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    try:
        for _ in range(math.ceil(most_callers / CALLERS_PER_PROCESS)):
            ours, theirs = context.Pipe()
            processes.append(context.Process(target=_serve_plans, args=[theirs], daemon=True))
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
        for pipe in pipes:
            _receive(pipe, 120)
        yield pipes
    finally:
        for process in processes:
            process.kill()


def run_load(
    pipes: Sequence[Connection],
    target: Target,
    questions: Sequence[Question],
    count: int,
    seconds: float,
    with_history: bool,
) -> tuple[list[Outcome], dict[str, Any]]:
    """Returns each caller's outcome, and the server's own figures if it has s2s's /metrics route."""
    histories = [history(number) if with_history else [] for number in range(count)]
    before = _settled_metrics(target)
    start = time.monotonic() + 0.5
    plan = Plan(target, questions, start + seconds, start + seconds + TAIL_SECONDS)
    spread = min(TURN_SECONDS, seconds / 2)
    callers = [(number, histories[number], start + spread * number / count) for number in range(count)]
    for index, pipe in enumerate(pipes):
        pipe.send((plan, callers[index :: len(pipes)]))

    time.sleep(max(start + spread - time.monotonic(), 0))
    first, began = _metrics(target), time.monotonic()
    time.sleep(max(plan.end - 1 - time.monotonic(), 0))
    last, elapsed = _metrics(target), time.monotonic() - began
    outcomes = [outcome for pipe in pipes for outcome in _receive(pipe, 30)]

    server: dict[str, Any] = {"underruns": None, "cpu_percent": None, "memory_mb": None}
    if before and last:
        server["underruns"] = round(last["s2s_underruns_total"] - before["s2s_underruns_total"])
    if (cpu := "process_cpu_seconds_total") in first and cpu in last:
        server["cpu_percent"] = round(100 * (last[cpu] - first[cpu]) / elapsed)
        server["memory_mb"] = round(last["process_resident_memory_bytes"] / 1e6)
    return outcomes, server


def _settled_metrics(target: Target) -> Counter[str]:
    """Wait for the server to finish with the previous run's callers."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        metrics = _metrics(target)
        if not (metrics["s2s_open_calls"] or metrics["s2s_jobs"]) or time.monotonic() > deadline:
            return metrics
        time.sleep(0.2)


def _metrics(target: Target) -> Counter[str]:
    """Summed over their labels. Empty if the server has none, or is too busy to give them."""
    url = httpx.URL(target.url.replace("ws", "http", 1)).join("/metrics")
    headers = {"Authorization": f"Bearer {target.key}"} if target.key else {}
    totals: Any = Counter()
    with suppress(httpx.HTTPError, ValueError):
        text = httpx.get(url, headers=headers, timeout=5, trust_env=False).raise_for_status().text
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                totals[sample.name] += sample.value
    return totals if "s2s_open_calls" in totals else Counter()


def _receive(pipe: Connection, seconds: float) -> Any:
    with suppress(EOFError):
        if pipe.poll(seconds):
            return pipe.recv()
    raise S2SError("A process of callers has stopped.")


def _serve_plans(pipe: Connection) -> None:
    async def call(plan: Plan, callers: list[Any]) -> list[Outcome]:
        runs = [LoadCaller(plan, number, messages).run(start) for number, messages, start in callers]
        return await asyncio.gather(*runs)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    gc.freeze()  # a full collection would stall every caller's speaker
    pipe.send("ready")
    with suppress(EOFError, BrokenPipeError):
        while True:
            pipe.send(asyncio.run(call(*pipe.recv())))
