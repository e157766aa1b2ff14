"""The load benchmark's outcomes, as figures, a table and a plot."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from s2s_pipelines.bench.load_caller import Outcome, Turn

Figures = dict[str, Any]

_STAGES = {"vad_ms": "VAD", "stt_ms": "STT", "llm_ms": "LLM", "tts_ms": "TTS"}
_COLUMNS = [  # two lines of heading, and the figures under it
    ("", "Callers", ["callers"]),
    ("Voice-to-voice", "p50/p95, ms", ["p50_ms", "p95_ms"]),
    ("Unselected", "p50/p95", ["unselected_p50_ms", "unselected_p95_ms"]),
    ("Ready", "p50/p95", ["ready_p50_ms", "ready_p95_ms"]),
    ("Its parts, p50", "/".join(_STAGES.values()), list(_STAGES)),
    ("Barge-in", "p50/p95", ["barge_in_p50_ms", "barge_in_p95_ms"]),
    ("", "Turns", ["turns"]),
    ("With", "a gap", ["with_gap"]),
    ("", "Failed", ["failed"]),
    ("Calls", "refused", ["refused"]),
    ("Server's", "underruns", ["underruns"]),
    ("Its", "CPU %", ["cpu_percent"]),
]
_WIDTHS = [max(len(top), len(bottom), 9 * (len(keys) > 1)) for top, bottom, keys in _COLUMNS]


def summarise(outcomes: Sequence[Outcome]) -> Figures:
    turns = [turn for outcome in outcomes for turn in outcome.turns]
    selected = [turn for turn in turns if turn.selected]
    stages = [turn.stages for turn in selected if turn.stages]
    barge_ins = [outcome.barge_in_ms for outcome in outcomes if outcome.barge_in_ms is not None]
    return {
        "callers": len(outcomes),
        **_percentiles("", [turn.ms for turn in selected]),
        **_percentiles("unselected_", [turn.ms for turn in turns if not turn.selected]),
        **_percentiles("ready_", [each["total_ms"] - each["wait_ms"] for each in stages]),
        **{part: _percentile([each[part] for each in stages], 50) for part in _STAGES},
        **_percentiles("barge_in_", barge_ins),
        "barge_ins": len(barge_ins),
        "turns": len(turns),
        "with_gap": sum(bool(turn.gaps) for turn in turns),
        "failed": sum(map(_failed, turns)),
        "refused": sum(outcome.refused for outcome in outcomes),
        "errors": dict(Counter(error for outcome in outcomes for error in outcome.errors)),
        "callers_late_ms": round(max(outcome.late_ms for outcome in outcomes)),
    }


def _failed(turn: Turn) -> bool:
    """No reply came, or it was cut short. One that the benchmark's end cut short has no status."""
    return turn.ms is None or turn.status not in ("completed", None)


def _percentiles(prefix: str, values: Sequence[float | None]) -> Figures:
    return {f"{prefix}p{percent}_ms": _percentile(values, percent) for percent in (50, 95)}


def _percentile(values: Iterable[float | None], percent: int) -> int | None:
    """None, for a missing reply, counts as the slowest."""
    ranked = sorted(values, key=lambda value: math.inf if value is None else value)
    value = ranked[math.ceil(percent / 100 * len(ranked)) - 1] if ranked else None
    return None if value is None else round(value)


def heading() -> str:
    return "\n".join(_line(column[row] for column in _COLUMNS) for row in (0, 1))


def row(figures: Figures) -> str:
    shown = {key: "-" if value is None else str(value) for key, value in figures.items()}
    return _line("/".join(shown[key] for key in keys) for _, _, keys in _COLUMNS)


def _line(cells: Iterable[Any]) -> str:
    return "  ".join(cell.rjust(width) for cell, width in zip(cells, _WIDTHS, strict=True))


def plot(path: Path, loads: Sequence[Figures], title: str) -> None:
    from matplotlib.figure import Figure

    loads = sorted(loads, key=lambda load: load["callers"])

    def series(key: str) -> list[float]:
        return [math.nan if load[key] is None else load[key] for load in loads]

    figure = Figure(figsize=(11, 4), layout="constrained")
    figure.suptitle(title, fontsize="medium")
    latency, parts = figure.subplots(1, 2)
    places = range(len(loads))
    for key, label, style in [
        ("p50_ms", "voice-to-voice, p50", "C0o-"),
        ("p95_ms", "voice-to-voice, p95", "C0o--"),
        ("barge_in_p50_ms", "barge-in, p50", "C1s-"),
    ]:
        latency.plot(places, series(key), style, label=label)
    below = [0.0] * len(loads)
    for key, label in _STAGES.items():
        parts.bar(places, series(key), bottom=below, label=label)
        below = [sum(pair) for pair in zip(below, series(key), strict=True)]
    faults = [f"{load['callers']}\n{load['with_gap'] + load['failed']} of {load['turns']}" for load in loads]
    latency.set_xticks(places, faults)
    latency.set(xlabel="callers, and their turns with a gap or a failure", ylabel="ms", ylim=(0, None))
    latency.set_title("What a caller hears")
    parts.set_xticks(places, [load["callers"] for load in loads])
    parts.set(xlabel="callers", ylabel="p50 of each part, ms", title="Until the reply is ready")
    latency.legend()
    parts.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=100)
