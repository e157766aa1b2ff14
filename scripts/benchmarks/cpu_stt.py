"""Measures Whisper's settings on labelled recordings, taking the candidates in turn on each clip.

    python scripts/benchmarks/cpu_stt.py RECORDINGS [--model NAME] [--sets SET ...] [PRECISION:WINDOW ...]

Each set is a folder with a manifest.tsv of `file`, and perhaps `transcript` and `language`. A clip is
cut around its speech as a call cuts it; one that the VAD would reject goes in whole.
Word errors ignore case and punctuation; a lone digit counts as its word.
"""

import argparse
import csv
import re
import time
from pathlib import Path

import numpy as np

from s2s import Audio, Job, Settings
from s2s.audio import resample
from s2s.transports.local.files import read_audio
from s2s_handlers.stt.faster_whisper import FasterWhisperSTT
from s2s_handlers.vad.silero import SileroVAD
from s2s_pipelines.bench.call_clips import word_errors
from s2s_pipelines.config import load_config
from s2s_pipelines.skills.examples import stt_hint, stt_phrases
from s2s_pipelines.skills.hearing import Hearing
from s2s_pipelines.skills.matching.request import Situation
from s2s_pipelines.skills.store import Board
from s2s_pipelines.skills.timers import Timers

SETS = [
    "stt-read-english",
    "commands-home",
    "questions-accented",
    "stt-other-languages",
    "short-words",
    "noise",
]
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def words(text):
    return [DIGITS[int(w)] if re.fullmatch("[0-9]", w) else w for w in re.findall(r"[\w']+", text.lower())]


def clips(folder):
    vad = SileroVAD()
    with (folder / "manifest.tsv").open(encoding="utf-8") as manifest:
        for row in csv.DictReader(manifest, delimiter="\t"):
            samples = np.pad(resample(read_audio(folder / row["file"]), 16_000).samples, 8000)
            speech = np.array([v.probability for v in vad.process(iter([Audio(samples, 16_000)]), Job())])
            if speech.max() > 0.5:
                first, last = np.flatnonzero(speech > 0.5)[0], np.flatnonzero(speech > 0.35)[-1]
                samples = samples[max(0, first * 512 - 8000) : (last + 3) * 512]
            yield row, Audio(samples, 16_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path)
    parser.add_argument("candidates", nargs="*", default=["auto:auto", "auto:30"])
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--hints", action="store_true", help="give it the skills' words")
    parser.add_argument("--english", metavar="MODEL", help="a Parakeet model to hear English first")
    arguments = parser.parse_args()
    config = load_config("cpu")
    hearing = Hearing(stt_hint(config), Situation(Timers(Board(), 0)), usual_phrases=stt_phrases(config))

    def expects(call_id, language):
        return hearing if arguments.hints and language == "en" else None

    settings = Settings(last_language="en", stt_expects=expects)

    def load(precision, window):
        window = None if window == "auto" else int(window)
        return FasterWhisperSTT(
            arguments.model, None, "cpu", precision, window, arguments.threads, english=arguments.english
        )

    candidates = {name: load(*name.split(":")) for name in arguments.candidates}
    print(
        "| Set | Candidate | Word errors | With text | Another language | p50 / p95 ms | p50 / mean CPU ms |"
    )
    for folder in arguments.sets:
        results = {name: [] for name in candidates}
        for row, audio in clips(arguments.audio / folder):
            truth, language = words(row.get("transcript", "")), row.get("language", "en")
            for name, stt in candidates.items():
                start, used = time.perf_counter(), time.process_time()
                [heard] = stt.process(iter([audio]), Job(settings))
                costs = 1000 * (time.perf_counter() - start), 1000 * (time.process_time() - used)
                errors, wrong = word_errors(truth, words(heard.text)), (heard.language or "en") != language
                results[name].append((errors, len(truth), bool(heard.text), wrong, *costs))
        for name, rows in results.items():
            errors, total, spoken, wrong, wall, cpu = np.array(rows).T
            rate = f"{errors.sum() / total.sum():.1%}" if total.any() else ""
            print(
                f"| {folder} | {name} | {rate} | {spoken.sum():.0f} of {len(rows)} | {wrong.sum():.0f} "
                f"| {np.median(wall):.0f} / {np.percentile(wall, 95):.0f} "
                f"| {np.median(cpu):.0f} / {cpu.mean():.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
