"""Whisper's scores on noises and on lone words: python scripts/benchmarks/whisper_scores.py RECORDINGS

The rules that tell the two apart rest on these. Only clips that the VAD takes for speech are read, cut and
levelled as in a call.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from hearing import RATE, recordings

from s2s import Audio, Job, Settings
from s2s.audio.level import levelled
from s2s_handlers.stt._whisper import chances
from s2s_handlers.stt.engine import EngineSTT
from s2s_handlers.stt.faster_whisper import FasterWhisperSTT
from s2s_handlers.vad.silero import SileroVAD


def utterance(vad, samples):
    frames = list(vad.process(iter([Audio(np.pad(samples, RATE // 2), RATE)]), Job()))
    voiced = [index for index, frame in enumerate(frames) if frame.probability >= 0.5]
    return levelled(frames[max(0, voiced[0] - 16) : voiced[-1] + 3], 0.5) if len(voiced) > 1 else None


def describe(stt, samples):
    job, encode = Job(Settings(language="en")), stt._encode
    encoder = functools.cache(lambda window: encode(samples, window))  # it is nearly all of the work
    stt._encode = lambda _, window: encoder(window)
    [transcript] = stt.process(iter([Audio(samples, RATE)]), job)
    stt._encode, encoded = encode, encoder(stt._window)
    reading = stt._decode(encoded, "en", 30, job)
    label = chances(stt._opening(encoded, "en"))[stt._labels].sum()
    verdict = "doubtful" if transcript.doubtful else "kept" if transcript.text else "dropped"
    return (
        f"{'unreadable' if transcript.unreadable else verdict:10} confidence {reading.confidence:.2f}, "
        f"no speech {reading.no_speech:.3f}, sound label {label:.3f}: {reading.text}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--model", default="openai/whisper-large-v3-turbo")
    parser.add_argument("--engine", action="store_true", help="run it in the engine, for a GPU")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--every", type=int, default=1, help="read only every so many words")
    arguments = parser.parse_args()
    backend = EngineSTT if arguments.engine else FasterWhisperSTT
    vad, stt = SileroVAD(), backend(arguments.model, threads=arguments.threads)
    for name, step in (("noise", 1), ("short-words", arguments.every)):
        for number, (samples, _) in list(enumerate(recordings(arguments.audio, name)))[::step]:
            if (heard := utterance(vad, samples)) is not None:
                print(f"{name} {number:2} {describe(stt, heard)}", flush=True)
    stt.close()


if __name__ == "__main__":
    main()
