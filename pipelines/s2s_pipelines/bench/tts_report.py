"""The speech benchmark's result as a table and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from rich import box
from rich.console import Console
from rich.table import Table

from s2s import S2SError
from s2s.text import decode_text

_COLUMNS = {
    "requests": "Sent",
    "p50_ms": "p50",
    "p95_ms": "p95",
    "p99_ms": "p99",
    "ms_a_frame": "ms a frame",
    "real_time_factor": "RTF",
    "chars_a_second": "Chars a second",
    "underruns": "Under-\nruns",
    "failures": "Failed",
}
_NOTES = {
    "hardware": "Hardware: {}",
    "ready_seconds": "Loaded and warmed up in {:.1f} s",
    "first_request_ms": "Time to first audio of the first request: {:.1f} ms",
    "peak_memory_mb": "Peak memory: {:,} MB",
    "gpu_memory_mb": "Peak GPU memory: {:,} MB",
}


class _Point(BaseModel):
    rate: float
    p95_ms: float | None
    p50_ms: float | None = None
    underruns: int = 0
    failures: int = 0


class Curve(BaseModel):
    """The part of a result that is plotted, so any saved result is a reference too."""

    label: str
    loads: list[_Point]


def read_curve(path: Path) -> Curve:
    try:
        return Curve.model_validate_json(decode_text(path.read_bytes()))
    except OSError as error:
        raise S2SError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the file"
        raise S2SError(f"{path} is not a result of s2s bench tts: {where}: {problem['msg']}.") from None


def show(result: Mapping[str, Any], console: Console) -> None:
    table = Table("Load", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in _COLUMNS.values():
        table.add_column(heading, justify="right")
    notes = [f"p50 to p99: time to first audio in ms, measured at {result['first_audio_is']}."]
    rows = [("alone", result["alone"]), *((f"{load['rate']:g}/s", load) for load in result["loads"])]
    for name, row in rows:
        if row:
            table.add_row(name, *(_figure(row[key]) for key in _COLUMNS))
            notes += [f"Failed at {name}: {error} ({count})" for error, count in row["errors"].items()]
            if (row["sent_late_p99_ms"] or 0) > 10:
                notes.append(f"At {name} the client was short of CPU: 1% of requests left over 10 ms late.")
    if result["left_out"]:
        notes.append(f"The target does not support these request fields: {', '.join(result['left_out'])}.")
    notes += [line.format(result[key]) for key, line in _NOTES.items() if result.get(key) is not None]
    console.print(result["label"], table, *notes, sep="\n", markup=False, highlight=False)


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:#.3g}"


def plot(curves: Sequence[Curve], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    flawed = []
    for curve in curves:
        points = sorted((point for point in curve.loads if point.p95_ms is not None), key=lambda p: p.rate)
        rates = [point.rate for point in points]
        label = curve.label.replace("$", r"\$")  # or it is read as mathematics
        (line,) = axes.plot(rates, [point.p95_ms for point in points], "o-", label=label)
        axes.plot(rates, [point.p50_ms for point in points], ":", color=line.get_color())
        flawed += [(point.rate, point.p95_ms) for point in points if point.underruns or point.failures]
    if flawed:
        axes.plot(*zip(*flawed, strict=True), "kx", markersize=12, label="with underruns or failures")
    axes.set(xlabel="Requests per second", ylabel="Time to first audio, ms (p95; dotted: p50)", title=title)
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=150)
