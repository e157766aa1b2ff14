"""Does `s2s say` read a whole book in constant memory? It runs the real command, and samples it from /proc.

    python scripts/benchmarks/book.py    # ten hours from a stand-in TTS: wav, mp3, m4a
    python scripts/benchmarks/book.py --piper --hours 0.25 wav    # the cpu preset's real voice

It needs Linux, and 1.7 GB of temporary space for ten hours of WAV. The exit status is 1 if memory grew by
more than `--limit` MB after the first tenth of the run, or if the file is not as long as it should be.
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from s2s import Audio, Handler
from s2s_pipelines.bench.tts_text import sentences

CHARS_PER_SECOND = 15
RATE = 22_050


class QuickTTS(Handler):
    """A hum as long as the text would take to say, in fresh arrays as a model's would be."""

    batch_size = 4
    languages = ("en",)
    second = 0.3 * np.sin(2 * np.pi * 220 * np.arange(RATE, dtype=np.float32) / RATE)

    def process(self, items, job):
        for item in items:
            for start in range(0, len(item.text), CHARS_PER_SECOND):
                chars = len(item.text[start : start + CHARS_PER_SECOND])
                yield Audio(self.second[: RATE * chars // CHARS_PER_SECOND].copy(), RATE)


def write_book(path, hours):
    prose, chars = itertools.cycle(itertools.islice(sentences(0), 1000)), 0
    with path.open("w") as file:
        for number in itertools.count():
            if chars >= hours * 3600 * CHARS_PER_SECOND:
                break
            if number % 60 == 0:
                file.write(f"# Chapter {number // 60 + 1}\n\n")
            chars += file.write(" ".join(itertools.islice(prose, 6)) + "\n\n")
    return chars


def resident_mb(command):
    """Samples of the command's resident memory, from when its output (the last argument) appears."""
    samples = []
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if command[-1].exists() and (found := re.search(r"VmRSS:\s+(\d+)", status)):
                samples.append(int(found[1]) / 1024)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"s2s say ended with status {process.returncode}")
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("formats", nargs="*", default=["wav", "mp3", "m4a"])
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--piper", action="store_true")
    parser.add_argument("--limit", type=float, default=20)
    options = parser.parse_args()
    tts = [] if options.piper else ["--set", f"tts.type={Path(__file__).resolve()}:QuickTTS"]
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        print(f"{write_book(book := Path(folder) / 'book.md', options.hours):,} characters", flush=True)
        for format in options.formats:
            output = book.with_suffix(f".{format}")
            say = [sys.executable, "-m", "s2s_pipelines", "say", "--config", "cpu", *tts]
            samples = resident_mb([*say, "--file", book, "--output", output])
            with av.open(str(output)) as media:
                hours = media.duration / av.time_base / 3600
            tenths = [max(tenth) for tenth in np.array_split(samples, 10)]
            growth = max(tenths) - tenths[0]
            print(f"{format}: {hours:.2f} hours in {output.stat().st_size / 1e6:,.0f} MB")
            print(
                "  peak MB in each tenth:",
                *(f"{peak:.0f}" for peak in tenths),
                f"(+{growth:.0f})",
                flush=True,
            )
            passed &= growth <= options.limit and hours >= 0.8 * options.hours
            output.unlink()
    sys.exit(not passed)


if __name__ == "__main__":
    main()
