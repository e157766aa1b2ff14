"""Barge-in and self-interruption in simulated rooms: python scripts/benchmarks/echo.py RECORDINGS...

The assistant is the default Piper voice, the listener is Silero, and each recording is a person who
talks over it. It compares WebRTC's canceller alone with the one that `s2s talk` uses.
"""

import itertools
import sys

import numpy as np
from pywebrtc_audio import AudioProcessor

from s2s import Audio, Job, Text
from s2s.audio import resample
from s2s.call.rules import Rules
from s2s.transports.local.echo import EchoCanceller
from s2s.transports.local.files import read_audio
from s2s_handlers.tts.piper import PiperTTS
from s2s_handlers.vad.silero import SileroVAD

RATE = 48_000
SENTENCES = [
    "The lighthouse stood at the end of a long stone pier.",
    "Every evening its keeper climbed two hundred steps and lit the great lamp.",
    "Ships far out at sea would watch for it, and steer away from the rocks.",
    "One winter a storm blew for nine days without a break.",
    "Not a single ship was lost, and the town built him a new house.",
]
ROOMS = {"headphones": 0, "echo at -24 dB": 0.06, "echo at -12 dB": 0.25, "echo at 0 dB": 1}
JUMPS = [0.02, -0.02, 0.1, -0.03]  # seconds that a dropout adds to the delay
PERSON_PEAK = 0.5  # the assistant's is near 1


def echo_of(played, gain, random, jump=0.0):
    """A distorting speaker 100 ms away, 0.35 s of reverberation, and hiss. The delay jumps at 5 s."""
    response = 0.012 * random.normal(size=RATE // 3) * np.exp(-np.arange(RATE // 3) / RATE * 6.9 / 0.35)
    response[0] = 1
    size = len(played) + RATE
    echo = gain * np.fft.irfft(np.fft.rfft(np.tanh(played), size) * np.fft.rfft(response, size))
    early, late = (np.pad(echo, (round(delay * RATE), 0))[: len(played)] for delay in (0.1, 0.1 + jump))
    return np.r_[early[: 5 * RATE], late[5 * RATE :]] + random.normal(0, 5e-4, len(played))


def cancel(canceller, heard, played):
    blocks = zip(np.clip(heard, -1, 1).astype("f4").reshape(-1, 480), played.reshape(-1, 480), strict=True)
    return np.concatenate([canceller.process(*pair) for pair in blocks])


def pauses(vad, samples):
    """The times at which a reply would pause."""
    frames = vad.process(iter([resample(Audio(samples, RATE), 16_000)]), Job())
    times, now = [], 0.0
    for speech, run in itertools.groupby(frames, lambda frame: frame.probability >= Rules.threshold):
        seconds = sum(frame.audio.seconds for frame in run)
        times += [now + Rules.min_speech] if speech and seconds >= Rules.min_speech else []
        now += seconds
    return times


def main(paths):
    tts, vad = PiperTTS(), SileroVAD()
    sentences = []
    for text in SENTENCES:
        chunks = [item for item in tts.process(iter([Text(text)]), Job()) if isinstance(item, Audio)]
        sentences.append(resample(Audio(np.concatenate([c.samples for c in chunks]), chunks[0].rate), RATE))
    people = []
    for path in paths:
        voice = resample(read_audio(path), RATE).samples
        voice = np.pad(voice * PERSON_PEAK / np.abs(voice).max(), (RATE, 3 * RATE))
        people.append(voice[round((pauses(vad, voice)[0] - 0.2) * RATE) :][: 2 * RATE])  # pauses at 0.2 s

    print("room, canceller: false pauses in 8 s with a dropout; people heard in 1.8 s; median ms later")
    cancellers = {"WebRTC": lambda rate: AudioProcessor(rate, echo_cancellation=True), "s2s": EchoCanceller}
    for (room, gain), (name, make) in itertools.product(ROOMS.items(), cancellers.items()):
        false, lags = 0, []
        for seed, person in enumerate(people):
            random = np.random.default_rng(seed)
            played = np.concatenate([sentences[i].samples for i in random.permutation(5)])[: 8 * RATE]
            heard = echo_of(played, gain, random, JUMPS[seed % len(JUMPS)])
            false += len(pauses(vad, cancel(make(RATE), heard, played)))
            heard = echo_of(played[: 5 * RATE], gain, random) + np.pad(person, (3 * RATE, 0))
            times = pauses(vad, cancel(make(RATE), heard, played[: 5 * RATE]))
            lags += [time - 3.2 for time in times if time > 3][:1]
        median = f"{np.median(lags) * 1000:.0f}" if lags else "-"
        print(f"{room}, {name}: {false}; {len(lags)} of {len(people)}; {median}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
