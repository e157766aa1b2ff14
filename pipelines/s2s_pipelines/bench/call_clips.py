"""Reads labelled recordings. Each set is a folder with a `manifest.tsv`, whose `file` column lists clips."""

import csv
import re
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from s2s import Audio, S2SError
from s2s.audio import from_pcm16, resample
from s2s.messages import Samples
from s2s.text import decode_text
from s2s.transports.local.files import read_audio
from s2s_pipelines.bench.call_client import RATE, STEP, levels


@dataclass(frozen=True)
class Clip:
    samples: Samples
    labels: dict[str, str]

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    @property
    def voiced(self) -> tuple[float, float]:
        """When speech starts and ends: the first and last 10 ms within 35 dB of the peak, noise or not."""
        level = levels(self.samples)
        voiced = np.flatnonzero(level >= level.max() * 10 ** (-35 / 20))
        return voiced[0] * STEP / RATE, (voiced[-1] + 1) * STEP / RATE


def read_set(folder: Path, name: str, label: str | None = None) -> list[Clip]:
    manifest = folder / name / "manifest.tsv"
    try:
        lines = decode_text(manifest.read_bytes()).splitlines()
    except OSError as error:
        raise S2SError(f"Cannot read the recordings' list {manifest}: {error.strerror}") from None
    rows = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if row.get("file") and label in (None, row.get("label"))]
    if not rows:
        raise S2SError(f"{manifest} lists no `file`" + (f" whose `label` is {label}." if label else "."))
    return [Clip(resample(read_audio(manifest.parent / row["file"]), RATE).samples, row) for row in rows]


def read_wavs(path: Path) -> list[Clip]:
    """One mono 16-bit WAV file, or a folder's. It needs no PyAV, which a bare GPU machine may lack."""
    clips = []
    for file in sorted(path.glob("*.[wW][aA][vV]")) if path.is_dir() else [path]:
        try:
            with wave.open(str(file)) as wav:
                if (wav.getnchannels(), wav.getsampwidth()) != (1, 2):
                    raise wave.Error("it has another format")
                audio = Audio(from_pcm16(wav.readframes(wav.getnframes())), wav.getframerate())
        except (OSError, EOFError, ValueError, wave.Error) as error:
            raise S2SError(f"Cannot read {file} as a mono 16-bit WAV file: {error}") from None
        if not 0.1 <= audio.seconds <= 10:
            raise S2SError(f"{file} lasts {audio.seconds:.1f} s, and a question may take 0.1 to 10.")
        clips.append(Clip(resample(audio, RATE).samples, {"file": file.name}))
    if not clips:
        raise S2SError(f"{path} holds no .wav file.")
    return clips


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.casefold().replace("’", "'"))


def word_errors(reference: list[str], heard: list[str]) -> int:
    """Substitutions, insertions and deletions."""
    row = list(range(len(heard) + 1))
    for index, word in enumerate(reference, 1):
        above, row = row, [index]
        for column, other in enumerate(heard):
            row.append(min(above[column] + (word != other), above[column + 1] + 1, row[-1] + 1))
    return row[-1]
