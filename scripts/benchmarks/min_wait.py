"""What a shorter `min_wait` costs: python scripts/benchmarks/min_wait.py RECORDINGS [--set turn.model=FILE]

Each clip is one utterance, so a turn that ends before its last speech would be talked over. The real VAD,
STT, turn stage and turn rules run on the audio's own clock, as if every reply were ready 130 ms after the
speech. So the machine's speed does not matter.
"""

import argparse
import functools
from pathlib import Path

import numpy as np

from s2s import Audio, Job, Settings
from s2s.audio import LISTENING_RATE, resample
from s2s.call import turns
from s2s.call.rules import Rules
from s2s.call.utterance import Recording
from s2s_pipelines.bench.call_client import RATE
from s2s_pipelines.bench.call_clips import read_set
from s2s_pipelines.config import load_config
from s2s_pipelines.loading.handlers import load_stage

SETS = ("turn-mid-pauses", "stt-read-english", "questions-accented", "commands-orders")
WAITS = (0.3, 0.28, 0.25, 0.2)
READY_AFTER = 0.13


def early_ends(frames, understand, rules):
    """How many turns ended while speech was still to come."""
    state, now, pending, ends, starts = turns.State(), 0.0, None, [], []

    def step(event):
        nonlocal state, pending
        state, commands = turns.step(state, event, now, rules)
        for command in commands:
            if isinstance(command, turns.Transcribe):
                pending = command
            elif command == "forget_transcription":
                pending = None
            elif isinstance(command, turns.Announce):
                starts.append(now)
            elif isinstance(command, turns.Commit):
                ends.append(now)

    for frame in frames:
        now += frame.audio.seconds
        step(turns.Frame(frame.probability, frame.audio.seconds))
        if pending and now - state.turn.last_voice >= READY_AFTER:
            asked, pending = pending, None
            text, finished = understand(asked.start, asked.end)
            for event in (turns.Transcribed(asked.request, text), turns.Judged(asked.request, finished)):
                step(event)
            step("reply_ready")
        step("reply_over")
    return sum(end < max(starts) for end in ends)


def measure(vad, stt, turn, clip):
    audio = resample(Audio(np.pad(clip.samples, RATE), RATE), LISTENING_RATE)
    frames, recording = list(vad.process(iter([audio]), Job())), Recording()
    for frame in frames:
        recording.append(frame)

    @functools.cache
    def understand(start, end):
        speech, job = recording.cut(start, end, Rules.threshold), Job(Settings(language="en"))
        (transcript,) = stt.process(iter([speech]), job)
        *_, verdict = turn.process(iter([speech, transcript]), job)
        return transcript.text, verdict.probability

    return [early_ends(frames, understand, Rules(min_wait=wait)) for wait in WAITS]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    config = load_config("cpu-small", arguments.set)
    stages = [load_stage(config, name) for name in ("vad", "stt", "turn")]
    print("Clips talked over, with a min_wait of", *WAITS)
    for name in SETS:
        counts = np.array([measure(*stages, clip) for clip in read_set(arguments.audio, name)])
        print(f"{name}, of {len(counts)}:", *(counts > 0).sum(axis=0), flush=True)


if __name__ == "__main__":
    main()
