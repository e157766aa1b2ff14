"""Qwen3-TTS on a GPU: what `s2s bench tts` does not measure.

    python -m scripts.benchmarks.qwen3_gpu call FOLDER --clip SPEECH.wav   in a call, interrupted
    python -m scripts.benchmarks.qwen3_gpu peer FOLDER                     faster-qwen3-tts, if installed
    python -m scripts.benchmarks.qwen3_gpu steps FOLDER                    each graph's time
    python -m scripts.benchmarks.qwen3_gpu memory FOLDER --gb 6            with the rest of the GPU taken

FOLDER holds a CustomVoice checkpoint; `s2s_pipelines.bench.random_qwen3.write_checkpoint` makes a random one.
"""

import argparse
import logging
import statistics
import time
import wave
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from s2s import Audio, Job, Settings, Text, events
from s2s.audio import from_pcm16, silence
from s2s.transports.local.files import run_file_call
from s2s_handlers._engine.models.qwen3_tts.network.config import FRAME_SECONDS
from s2s_handlers.tts.qwen3.handler import Qwen3TTS
from s2s_pipelines.assistant import Assistant
from s2s_pipelines.bench.stages import FixedLLM, FixedSTT

TEXT = "The ferry leaves at half past six, so we had better set off now."
FRAMES = 63
TURNS = 6


def report(name: str, first: list[float], frame: list[float]) -> None:
    def spread(seconds: list[float]) -> str:
        return f"{statistics.median(seconds) * 1000:.2f} ms (worst {max(seconds) * 1000:.2f})"

    print(f"{name}, median of {len(first)}: TTFA {spread(first)}, per frame {spread(frame)}", flush=True)


def call(arguments: argparse.Namespace) -> None:
    """The clip is said again and again, each time over the reply to the last."""
    with wave.open(str(arguments.clip)) as file:  # mono and 16-bit, so that PyAV is not needed
        rate, clip = file.getframerate(), from_pcm16(file.readframes(file.getnframes()))
    stages = {
        "turn": {"type": "text"},
        "stt": FixedSTT(),
        "llm": FixedLLM(),
        "tts": {"type": "qwen3", "model": str(arguments.folder)},
    }
    seen, first, frame = [], [], []
    with Assistant("cpu", **stages) as assistant:
        speak = assistant.tts.process

        def timed(items: Iterator[Text], job: Job) -> Iterator[Text | Audio]:
            """Times each reply's first sentence, from its reaching the TTS to its audio entering playout."""
            item, seconds = next(items), 0.0
            job.settings = replace(job.settings, tts_options={"max_frames": FRAMES})
            began = time.perf_counter()
            for output in speak(iter([item]), job):
                if isinstance(output, Audio):
                    first.extend([] if seconds else [time.perf_counter() - began])
                    seconds += output.seconds
                yield output
            if seconds and not job.cancelled:
                frame.append((time.perf_counter() - began) / (seconds / FRAME_SECONDS))
            yield from speak(items, job)

        assistant.tts.process = timed
        with assistant.call(seen.append) as conversation:
            turn = np.concatenate([clip, silence(round(1.5 * rate))])
            run_file_call(conversation, Audio(np.tile(turn, TURNS), rate))
    report("In a call", first, frame)
    for event in seen:
        if isinstance(event, events.ReplyEnded):
            print(
                f"  {event.outcome} after {event.seconds:.2f} s, {event.underruns} underruns, {event.delays}"
            )
        elif isinstance(event, events.Fault):
            print(f"  {event}")


def peer(arguments: argparse.Namespace) -> None:
    import transformers

    transformers.MimiConfig.rope_theta = 10000.0  # which transformers 5 no longer has
    from faster_qwen3_tts import FasterQwen3TTS

    model = FasterQwen3TTS.from_pretrained(str(arguments.folder))
    model.warmup()
    lengths = {"max_new_tokens": FRAMES, "min_new_tokens": FRAMES}
    for chunk in (1, 12):
        first, frame = [], []
        for _ in range(4):
            began, arrivals = time.perf_counter(), []
            for audio, *_ in model.generate_custom_voice_streaming(
                TEXT, "ryan", "English", chunk_size=chunk, **lengths
            ):
                arrivals += [time.perf_counter() - began] * round(len(audio) / 1920)
            first.append(arrivals[1])  # the second frame, as everywhere
            frame.append(arrivals[-1] / len(arrivals))
        report(f"faster-qwen3-tts in chunks of {chunk}", first[1:], frame[1:])


def steps(arguments: argparse.Namespace) -> None:
    from s2s_handlers._engine.models.qwen3_tts.messages import Setup
    from s2s_handlers._engine.models.qwen3_tts.startup import open_backend

    began = time.perf_counter()
    backend, description, _ = open_backend(Setup(arguments.folder, "cuda"))
    print(f"{description}; {backend.limits}; ready in {time.perf_counter() - began:.0f} s")
    for name in ("prefill", "decode", "code_predictor", "codec_step"):
        step = getattr(backend, name)
        print(f"{name}, ms:", ", ".join(f"{size}: {step.seconds(size) * 1000:.2f}" for size in step.sizes))


def memory(arguments: argparse.Namespace) -> None:
    """This process fills the GPU, so the engine's process, its CUDA context too, has only what is left."""
    import torch

    torch.zeros(1, device="cuda")
    ballast = torch.empty(
        torch.cuda.mem_get_info()[0] - int(arguments.gb * 1e9), dtype=torch.int8, device="cuda"
    )
    left = torch.cuda.mem_get_info()[0]
    settings = Settings(language="en", tts_options={"max_frames": 250, "ignore_eos": True})
    with closing(Qwen3TTS(str(arguments.folder), "cuda")) as tts:

        def speak(_: int) -> float:
            outputs = tts.process(iter([Text(TEXT)]), Job(settings))
            return sum(output.seconds for output in outputs if isinstance(output, Audio))

        ready, began = tts.engine.ready, time.perf_counter()
        with ThreadPoolExecutor(ready.streams) as pool:
            seconds = sum(pool.map(speak, range(ready.streams)))
        used = left - torch.cuda.mem_get_info()[0]
        print(f"In {left / 1e9:.2f} GB it took {used / 1e9:.2f} GB: {ready}")
        print(
            f"  {ready.streams} streams made {seconds:.0f} s of audio in {time.perf_counter() - began:.1f} s"
        )
    del ballast


if __name__ == "__main__":
    parts = {part.__name__: part for part in (call, peer, steps, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clip", type=Path)
    parser.add_argument("--gb", type=float, default=6)
    logging.basicConfig(level=logging.WARNING)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
