"""`s2s bench call --callers`."""

import json
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

from s2s import Audio, Job, S2SError, Text
from s2s.audio import resample
from s2s_pipelines.bench import load_report
from s2s_pipelines.bench.call_client import RATE, Target
from s2s_pipelines.bench.call_clips import Clip, read_wavs
from s2s_pipelines.bench.load import TAIL_SECONDS, caller_processes, run_load
from s2s_pipelines.bench.load_caller import Question
from s2s_pipelines.bench.load_script import TRANSCRIPT
from s2s_pipelines.config import Config, load_config
from s2s_pipelines.loading.handlers import load_stage

log = logging.getLogger(__name__)

MAX_CALLERS = 1000
_OVERLOADED_MS = 5000
_LATE_MS = 40  # the server sends 60 ms ahead, less one 20 ms frame


def parse_loads(callers: str, seconds: float) -> list[tuple[int, float]]:
    try:
        parts = [part.partition(":") for part in callers.split(",")]
        loads = [(int(count), float(length or seconds)) for count, _, length in parts]
    except ValueError:
        raise S2SError(f"--callers takes a list such as 1,8,32:120, not {callers!r}.") from None
    if not all(1 <= count <= MAX_CALLERS and 2 <= length <= 3000 for count, length in loads):
        raise S2SError(f"--callers takes counts from 1 to {MAX_CALLERS:,}, each for 2 to 3,000 s.")
    return loads


def read_questions(config: Config, selected: Path | None, unselected: Path | None) -> list[Question]:
    clips = read_wavs(selected) if selected else [_spoken_question(config)]
    others = read_wavs(unselected) if unselected else []
    return [*map(Question.of, clips), *(Question.of(clip, selected=False) for clip in others)]


def _spoken_question(config: Config) -> Clip:
    speaker = load_config("cpu").model_copy(update={"models": config.models})
    with closing(load_stage(speaker, "tts")) as tts:
        parts = [part for part in tts.process(iter([Text(TRANSCRIPT)]), Job()) if isinstance(part, Audio)]
    audio = Audio(np.concatenate([part.samples for part in parts]), parts[0].rate)
    return Clip(resample(audio, RATE).samples, {"file": "Piper"})


def measure(
    target: Target,
    loads: Sequence[tuple[int, float]],
    questions: Sequence[Question],
    with_history: bool,
    title: str,
    json_file: Path | None,
    plot: Path | None,
) -> None:
    """Prints and saves each count's figures as they come, so that a run that is cut short keeps them."""
    results: list[load_report.Figures] = []
    overloaded_at = MAX_CALLERS
    log.info("This takes about %d s", sum(seconds + TAIL_SECONDS + 1 for _, seconds in loads))
    with caller_processes(max(count for count, _ in loads)) as pipes:
        print(f"{title}\n{load_report.heading()}", flush=True)
        for count, seconds in loads:
            if count > overloaded_at:
                log.warning(
                    "Skipping %d callers, as the server could not keep up with %d.", count, overloaded_at
                )
                continue
            outcomes, server = run_load(pipes, target, questions, count, seconds, with_history)
            figures = {**load_report.summarise(outcomes), **server, "seconds": seconds}
            print(load_report.row(figures), flush=True)
            for error, times in figures["errors"].items():
                log.warning("%d times: %s", times, error)
            if (late := figures["callers_late_ms"]) > _LATE_MS:
                log.warning("The callers fell up to %d ms behind, so some gaps may be their own.", late)
            results.append({**figures, "calls": list(map(asdict, outcomes))})
            if json_file:
                json_file.write_text(json.dumps({"title": title, "loads": results}, indent=1) + "\n")
            if figures["p50_ms"] is None or figures["p50_ms"] > _OVERLOADED_MS:
                overloaded_at = count
    if plot:
        load_report.plot(plot, results, title)
    if not any(result["turns"] for result in results):
        raise S2SError("No caller got as far as a question.")
