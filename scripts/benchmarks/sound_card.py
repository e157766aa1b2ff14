"""Echo, barge-in and latency through PortAudio: python scripts/benchmarks/sound_card.py RECORDINGS...

Piper's voice plays without a break on a virtual sound card (Linux, PulseAudio), and returns at -12 dB.
Every 6 s the process is stopped for 0.1 to 0.4 s, and 3 s later one of the recordings talks over the voice.
The round trip is from handing over a sound to being given its echo, of which 60 ms are the card's own.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from echo import PERSON_PEAK, RATE, SENTENCES, pauses

from s2s import Audio, Job, Text
from s2s.audio import resample
from s2s.call.rules import Rules
from s2s.transports.local.echo import EchoCanceller
from s2s.transports.local.files import read_audio, write_audio
from s2s.transports.local.sound_card import LocalAudio
from s2s_handlers.tts.piper import PiperTTS
from s2s_handlers.vad.silero import SileroVAD

sys.path.append(str(Path(__file__).parents[2]))
from tests.transports.local.sound_card import SoundCard

BLOCK = RATE // 100
STOPS = [0.1, 0.2, 0.3, 0.4]
PERSON_SECONDS = 1.5


class Recorder:
    """Stands in for the call and its speaker. It keeps every block, with its time."""

    rules, dormant, closed = Rules(), False, False

    def __init__(self, voice):
        self.speaker, self._voice = self, voice
        self.played, self.played_at, self.raw, self.clean, self.heard_at = [], [], [], [], []
        process = EchoCanceller.process
        EchoCanceller.process = lambda it, raw, played: (self.raw.append(raw), process(it, raw, played))[1]

    def read(self, count):
        self.played_at.append(time.monotonic())
        self.played.append(self._voice[len(self.played) * count :][:count])
        return self.played[-1]

    def hear(self, audio):
        self.heard_at.append(time.monotonic())
        self.clean.append(audio.samples)

    def send(self, command):
        pass

    def greet(self):
        pass


def find(part, whole):
    """The sample of `whole` at which `part` begins."""
    spectra = (np.fft.rfft(np.diff(sound), len(whole)) for sound in (whole, part))
    return int(np.fft.irfft(next(spectra) * next(spectra).conj()).argmax())


def disturb(call, card, files):
    """Returns the block of the microphone at which each person was started."""
    starts, pid = [], os.getpid()
    try:
        for file, stop in zip(files, np.resize(STOPS, len(files)), strict=True):
            time.sleep(3 - PERSON_SECONDS if starts else 5)
            subprocess.run(f"kill -STOP {pid}; sleep {stop}; kill -CONT {pid}", shell=True, check=True)
            time.sleep(3)
            starts.append(len(call.raw))
            card.speak(file)
        time.sleep(1.5)
    finally:
        call.closed = True
    return starts


def round_trip(call, block):
    """For the second of sound that was heard before this block."""
    last = np.searchsorted(call.played_at, call.heard_at[block])
    heard, played = np.concatenate(call.raw[block - 100 : block]), call.played[last - 250 : last]
    source = last - 250 + find(heard, np.concatenate(played)) / BLOCK
    handed_over = np.interp(source + np.arange(100), np.arange(len(call.played_at)), call.played_at)
    return np.median(call.heard_at[block - 100 : block] - handed_over)


def main(paths):
    vad, spoken = SileroVAD(), PiperTTS().process(map(Text, SENTENCES), Job())
    voice = np.concatenate([resample(item, RATE).samples for item in spoken if isinstance(item, Audio)])
    people = []
    for path in paths:
        person = resample(read_audio(path), RATE).samples
        person = np.pad(person * PERSON_PEAK / np.abs(person).max(), (RATE, 3 * RATE))
        people.append(person[round((pauses(vad, person)[0] - 0.2) * RATE) :][: round(PERSON_SECONDS * RATE)])
    call = Recorder(np.resize(voice, (10 * len(people) + 20) * RATE))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        files = [Path(folder, f"{number}.wav") for number in range(len(people))]
        for file, person in zip(files, people, strict=True):
            write_audio(file, Audio(person, RATE))
        (card := SoundCard(Path(folder))).plug()
        try:
            os.environ.update(card.environment)
            audio, started, cpu = LocalAudio("pulse", "pulse"), time.monotonic(), time.process_time()
            starts = pool.submit(disturb, call, card, files)
            audio.run(call)
            share = (time.process_time() - cpu) / (time.monotonic() - started)
        finally:
            card.unplug()

    false, lags = pauses(vad, np.concatenate(call.clean)), []
    for person, start in zip(people, starts.result(), strict=True):
        began = start / 100 + find(person, np.concatenate(call.raw[start : start + 250])) / RATE
        theirs = [when for when in false if 0 < when - began < PERSON_SECONDS + 0.4]
        lags += [when - began - 0.2 for when in theirs[:1]]  # with no echo it pauses at 0.2 s
        false = [when for when in false if when not in theirs]
    trips = [1000 * round_trip(call, block) for block in (400, *starts.result())]
    print(f"False pauses: {len(false)} in {len(people)} dropouts. CPU: {share:.0%} of a core.")
    print(f"People heard: {len(lags)} of {len(people)}, a median of {np.median(lags) * 1000:.0f} ms later.")
    print(f"Round trip: {trips[0]:.0f} ms; after dropouts {min(trips[1:]):.0f} to {max(trips[1:]):.0f} ms.")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
