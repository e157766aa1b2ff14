"""Checks that a call loses no speech, however long or quiet: python scripts/benchmarks/hearing.py RECORDINGS

long    Turns of 15 to 60 s, joined from `stt-read-english` with each sentence at a level of its own.
        A sentence is lost if the call's transcripts hold under half of the words that the STT gets right
        when it is given that sentence alone, at full level.
quiet   `commands-home` and `noise`, at full level and at -30 dB.

Each clip goes to a real call, as 16-bit samples. The call's clock is its audio, so the microphone can run as
fast as the machine allows, and stand still while the STT works.
"""

import argparse
import threading
import time
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
from cpu_stt import words

from s2s import Audio, Handler, Job, Settings, events
from s2s.audio import from_pcm16, resample, silence, to_pcm16
from s2s.call.call import Call
from s2s.call.rules import Rules
from s2s.call.stages import Stages
from s2s_handlers.stt.faster_whisper import FasterWhisperSTT
from s2s_handlers.turn.text import TextTurn
from s2s_handlers.vad.silero import SileroVAD
from s2s_pipelines.bench.call_client import RATE as CLIP_RATE
from s2s_pipelines.bench.call_clips import read_set, word_errors
from s2s_pipelines.bench.stages import FixedLLM, FixedTTS

RATE = 16_000
CHUNK = 2048  # samples
STT_SECONDS = 0.25  # of the call's audio that a transcript takes


class Microphone(Handler):
    """Feeds one call, and stands in front of its STT to keep the two in step."""

    def __init__(self, stt):
        self.stt, self.now, self.transcribing = stt, 0.0, threading.Lock()

    def process(self, items, job):
        due = self.now + STT_SECONDS
        while self.now < due and not job.cancelled:
            time.sleep(0.002)
        if not job.cancelled:
            with self.transcribing:
                yield from list(self.stt.process(items, job))

    def play(self, call, samples):
        call.hear(Audio(silence(100), RATE))  # with part of a frame left over, it never seems to have stopped
        for start in range(0, len(samples), CHUNK):
            with self.transcribing:
                call.hear(Audio(samples[start : start + CHUNK], RATE))
                call.speaker.read(CHUNK)
                self.now += CHUNK / RATE
            deadline = time.monotonic() + 0.3  # the call may be waiting for the STT, which waits for us
            while call.backlog > 0.03 and time.monotonic() < deadline:
                time.sleep(0.001)
        self.now = float("inf")
        while not call.settled():
            call.speaker.read(RATE)
            time.sleep(0.002)


def listen(vad, stt, samples):
    """The words of the turns that a call makes of the samples, and how many replies it begins."""
    microphone, seen = Microphone(stt), []
    stages = Stages(vad, TextTurn(), microphone, FixedLLM(delay_ms=0, token_ms=0), FixedTTS(delay_ms=0))
    stages = replace(stages, timeouts={id(vad): 3600, id(microphone): 3600})  # a busy machine is no fault
    samples = from_pcm16(to_pcm16(np.pad(samples, (RATE // 2, 3 * RATE))))
    with Call(stages, seen.append, output_rate=RATE, settings=Settings(), rules=Rules()) as call:
        microphone.play(call, samples)
    if faults := [event for event in seen if isinstance(event, events.Fault)]:
        raise SystemExit(faults[0].message)
    text = " ".join(event.text for event in seen if isinstance(event, events.TurnCommitted))
    return words(text), sum(isinstance(event, events.ReplyStarted) for event in seen)


def recordings(folder, name):
    return [
        (resample(Audio(clip.samples, CLIP_RATE), RATE).samples, words(clip.labels.get("transcript", "")))
        for clip in read_set(folder, name)
    ]


def matched(truth, heard):
    """For each word of the truth, whether it was heard in its place."""
    found = np.zeros(len(truth), bool)
    for start, _, size in SequenceMatcher(None, truth, heard, autojunk=False).get_matching_blocks():
        found[start : start + size] = True
    return found


def long_turns(clips, count, quietest, seed):
    """Each is the indexes of its clips, and its samples."""
    random = np.random.default_rng(seed)
    for seconds in np.linspace(15, 60, count):
        chosen, parts = [], []
        for index in random.permutation(len(clips)):
            level, gap = 10 ** (random.uniform(quietest, 0) / 20), random.uniform(0.1, 0.4)
            part = np.pad(clips[index][0] * level, (0, int(gap * RATE)))
            length = sum(map(len, parts)) / RATE
            if length < seconds and length + len(part) / RATE <= 60:
                chosen.append(index)
                parts.append(part)
        yield chosen, np.concatenate(parts)


def long(vad, stt, arguments):
    clips, right_alone = recordings(arguments.audio, "stt-read-english"), {}
    sentences = lost = errors = total = 0
    turns = long_turns(clips, arguments.turns, arguments.quietest, arguments.seed)
    for number, (chosen, samples) in enumerate(turns):
        heard, _ = listen(vad, stt, samples)
        truth = [word for index in chosen for word in clips[index][1]]
        ends = np.cumsum([len(clips[index][1]) for index in chosen])
        for index, found in zip(chosen, np.split(matched(truth, heard), ends[:-1]), strict=True):
            audio, sentence = clips[index]
            if index not in right_alone:
                [alone] = stt.process(iter([Audio(audio, RATE)]), Job(Settings(language="en")))
                right_alone[index] = matched(sentence, words(alone.text)).sum()
            if found.sum() < right_alone[index] / 2:
                lost += 1
                print(f"Turn {number} lost: {' '.join(sentence)}\n  It heard: {' '.join(heard)}", flush=True)
        sentences += len(chosen)
        errors += word_errors(truth, heard)
        total += len(truth)
        summary = f"{lost} of {sentences} sentences lost, {errors / total:.1%} word errors"
        print(f"{number + 1} turns: {summary}", flush=True)


def quiet(vad, stt, arguments):
    commands, noises = (recordings(arguments.audio, name) for name in ("commands-home", "noise"))
    for decibels in (0, -30):
        level = 10 ** (decibels / 20)
        heard = [(truth, listen(vad, stt, samples * level)[0]) for samples, truth in commands]
        errors = [word_errors(*pair) for pair in heard]
        answered = sum(listen(vad, stt, samples * level)[1] > 0 for samples, _ in noises)
        print(
            f"{decibels} dB: {errors.count(0)} of {len(commands)} commands word for word, "
            f"{sum(not text for _, text in heard)} not heard, "
            f"{sum(errors) / sum(len(truth) for truth, _ in heard):.1%} word errors; "
            f"{answered} of {len(noises)} noises answered",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--only", choices=["long", "quiet"])
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--english", metavar="MODEL", help="a Parakeet model to hear English first")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=50)
    parser.add_argument("--quietest", type=float, default=-30, help="a sentence's lowest level, in dB")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    vad = SileroVAD()
    stt = FasterWhisperSTT(arguments.model, threads=arguments.threads, english=arguments.english)
    for trial in (quiet, long):
        if arguments.only in (None, trial.__name__):
            trial(vad, stt, arguments)


if __name__ == "__main__":
    main()
