"""Summarises the call benchmark's results, and plots them as a timeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2s_pipelines.bench.call import Result
from s2s_pipelines.bench.call_client import RATE, STEP, Caller, levels

SHORT_WAIT_MS, LONG_WAIT_MS = 1000, 1500  # voice-to-voice, so they include the stages' time
_STAGES = {"vad_ms": "VAD", "stt_ms": "STT", "llm_ms": "LLM", "tts_ms": "TTS", "wait_ms": "waiting"}


def summarise(results: dict[str, list[Result]], stages_ms: float | None) -> dict[str, Any]:
    """`stages_ms` is the stages' own latency, if it is fixed. A missing reply counts as the slowest."""
    figures: dict[str, Any] = {}
    if rows := results.get("delay"):
        p50 = _percentile(rows, 50)
        figures["Voice-to-voice, p50 / p95, ms"] = [p50, _percentile(rows, 95)]
        if stages_ms is not None and p50 is not None:
            figures["Added to the stages' own time, p50, ms"] = round(p50 - stages_ms)
        if with_stages := [row["stages"] for row in rows if row["stages"]]:
            medians = [round(float(np.median([stages[key] for stages in with_stages]))) for key in _STAGES]
            figures[f"{' / '.join(_STAGES.values())}, p50, ms"] = medians
        if len(rows) >= 20 and rows[1]["ms"] and rows[19]["ms"]:
            figures["Turn 20 against turn 2"] = round(rows[19]["ms"] / rows[1]["ms"], 2)
    if rows := results.get("barge-in"):
        figures["Speech onset to silence, p50 / p95, ms"] = [_percentile(rows, 50), _percentile(rows, 95)]
    if rows := results.get("mid-pauses"):
        figures["Pauses: not talked over"] = _count_of([not row["talked_over"] for row in rows])
        figures["Pauses: no words dropped"] = _count_of([row["whole"] for row in rows])
    if rows := results.get("end-prompts"):
        complete = [row["ms"] for row in rows if row["label"] == "complete"]
        unfinished = [row["ms"] for row in rows if row["label"] != "complete"]
        figures["Complete: short wait"] = _count_of(
            [ms is not None and 0 < ms <= SHORT_WAIT_MS for ms in complete]
        )
        figures["Unfinished: long wait"] = _count_of(
            [ms is not None and ms >= LONG_WAIT_MS for ms in unfinished]
        )
    if rows := results.get("over-reply"):
        figures["Noise or acknowledgement: reply plays whole, once"] = _count_of(
            [row["whole"] for row in rows]
        )
    if rows := results.get("noise"):
        figures["Noise makes a turn"] = _count_of([row["answered"] for row in rows])
    if rows := results.get("short-words"):
        figures["Short words make a turn"] = _count_of([row["answered"] for row in rows])
    if rows := results.get("history"):
        figures["History within a word of what was heard"] = _count_of(
            [abs(row["words_off"]) <= 1 for row in rows]
        )
    if rows := results.get("words"):
        errors, words = (sum(row[key] for row in rows) for key in ("errors", "words"))
        figures["Word error rate, %"] = round(100 * errors / words, 1)
    return figures


def _percentile(rows: Sequence[Result], percent: int) -> int | None:
    ranked = sorted(rows, key=lambda row: float("inf") if row["ms"] is None else row["ms"])
    return ranked[int(np.ceil(percent / 100 * len(ranked))) - 1]["ms"]


def _count_of(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}"


def plot(path: Path, calls: Sequence[Caller], latencies: Sequence[Result], title: str) -> None:
    from matplotlib.figure import Figure

    with_stages = [row for row in latencies if row["stages"] and row["ms"]]
    panels = len(calls) + bool(with_stages)
    figure = Figure(figsize=(10, 2.4 * panels), layout="constrained")
    figure.suptitle(title)
    axes = figure.subplots(panels, squeeze=False)[:, 0]
    for axis, call in zip(axes, calls, strict=False):
        end = min(30.0, call.events[-1]["at"] + 1)
        for track, sign, label in ((call.said, 1, "caller"), (call.heard, -1, "assistant")):
            level = levels(track[: round(end * RATE)])
            axis.fill_between(
                np.arange(len(level)) * STEP / RATE, sign * level / (level.max() or 1), label=label, lw=0
            )
        axis.set(xlim=(0, end), yticks=[], xlabel="seconds, as the caller hears them")
        axis.legend(loc="upper right", ncols=2)
    if with_stages:
        turns, below = [row["turn"] for row in with_stages], np.zeros(len(with_stages))
        for key, label in _STAGES.items():
            heights = np.array([row["stages"][key] for row in with_stages])
            axes[-1].bar(turns, heights, bottom=below, label=label)
            below = below + heights
        axes[-1].plot(turns, [row["ms"] for row in with_stages], "k.", label="from the audio")
        axes[-1].set(xlabel="turn", ylabel="voice-to-voice, ms")
        axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=100)
