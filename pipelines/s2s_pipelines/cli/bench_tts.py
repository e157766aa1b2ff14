"""`s2s bench tts`."""

import json
import os
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from s2s import S2SError
from s2s_pipelines.cli.options import ApiKeyEnv, key_to_send, with_config
from s2s_pipelines.config import Config, load_config

MAX_REQUESTS = 100_000
_SIZES = ("1.7B", "0.6B", "tiny")


@with_config
def tts(
    config: Config,
    url: Annotated[str | None, typer.Option(help="Measure the compatible server at this address.")] = None,
    api_key_env: ApiKeyEnv = None,
    serve: Annotated[bool, typer.Option("--serve", help="Start a server, and measure it over HTTP.")] = False,
    random: Annotated[
        str | None,
        typer.Option(metavar="1.7B|0.6B|tiny", help="Use Qwen3-TTS with random weights of this size."),
    ] = None,
    random_weights: Annotated[
        bool,
        typer.Option("--random-weights", help="The weights are random, though the target does not say so."),
    ] = False,
    format: Annotated[Literal["pcm", "mp3"], typer.Option(help="The audio format to ask for.")] = "pcm",
    rates: Annotated[str, typer.Option(help="Requests per second, as in 1,10,50:60 (50 for 60 s).")] = "1",
    seconds: Annotated[float, typer.Option(help="How long each rate is held.")] = 30,
    alone: Annotated[int, typer.Option(min=0, max=1000, help="Requests sent one at a time first.")] = 5,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds after which a request has failed.")] = 120,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Send this in each request, as in voice=aiden."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Chooses the sentences and the arrival times.")] = 0,
    json_file: Annotated[Path | None, typer.Option("--json", help="Save the result here.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a plot here: .png, .svg or .pdf.")] = None,
    reference: Annotated[list[Path] | None, typer.Option(help="Plot this saved result too.")] = None,
) -> None:
    """Measure speech synthesis: time to first audio, underruns and throughput, idle and under load."""
    from rich.console import Console

    from s2s_pipelines.bench import tts_host, tts_report
    from s2s_pipelines.bench.tts import Plan
    from s2s_pipelines.bench.tts_targets import OverHttp
    from s2s_pipelines.config import extras
    from s2s_pipelines.loading.handlers import needed_extras

    plan = Plan(_loads(rates, seconds), alone, timeout, seed, dict(map(_field, field or ())), format)
    references = [tts_report.read_curve(path) for path in reference or ()]
    if url and (serve or random):
        raise S2SError("--url measures a server as it is, so it goes with neither --serve nor --random.")
    key = key_to_send(api_key_env)
    if random not in (None, *_SIZES):
        raise S2SError(f"--random takes one of {', '.join(_SIZES)}, not {random!r}.")
    if (plot or references) and not (plot and plot.suffix.lower() in (".png", ".svg", ".pdf") and plan.loads):
        raise S2SError("A plot needs --rates, and --plot with a name that ends in .png, .svg or .pdf.")
    for path in filter(None, (json_file, plot)):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise S2SError(f"Cannot write {path}: it is a folder or read-only, or its folder is missing.")
    if random and config.tts.type != "qwen3":
        config = config.model_copy(update={"tts": load_config(config.preset, ["tts.type=qwen3"]).tts})
    for_model = [] if url else needed_extras(config, "tts")
    extras.require(*for_model, *["torch"] * bool(random), *["plot"] * bool(plot))

    with tempfile.TemporaryDirectory(prefix="s2s-bench-") as scratch:
        if random:
            config = tts_host.with_random_weights(config, random, Path(scratch))
        if url:
            result = tts_host.measure_remote(OverHttp(url, key), plan, random_weights)
        else:
            random_weights = random_weights or bool(random)
            result = tts_host.measure_local(config, plan, random_weights, serve)
    tts_report.show(result, Console())
    if json_file:
        json_file.write_text(json.dumps(result, indent=1) + "\n")
    if plot:
        curves = [tts_report.Curve.model_validate(result), *references]
        tts_report.plot(curves, result.get("hardware", ""), plot)


def _loads(rates: str, seconds: float) -> list[tuple[float, float]]:
    try:
        parts = [part.partition(":") for part in rates.split(",") if part.strip()]
        loads = [(float(rate), float(length or seconds)) for rate, _, length in parts]
    except ValueError:
        raise S2SError(f"--rates takes a list such as 1,10,50:60, not {rates!r}.") from None
    if not all(rate > 0 and length > 0 for rate, length in loads):
        raise S2SError("Rates and their seconds must be above 0.")
    if sum(rate * length for rate, length in loads) > MAX_REQUESTS:
        raise S2SError(f"These rates come to more than {MAX_REQUESTS:,} requests.")
    return loads


def _field(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals or name in ("", "input", "response_format", "stream_format"):
        raise S2SError(
            f"--field takes NAME=VALUE, for any field but the input and its format: {assignment!r}."
        )
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
