"""How long the engine's steps take for Whisper and the LLM, on a GPU.

    python -m scripts.benchmarks.engine_steps WHISPER_FOLDER LLM_FOLDER

`s2s bench call --random --weights FOLDER` leaves full-size checkpoints in FOLDER.
"""

import argparse
import json
import time
import timeit
from pathlib import Path

import numpy as np
import torch

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.common.device import open_device
from s2s_handlers._engine.models.llm import messages as llm
from s2s_handlers._engine.models.llm import startup as llm_startup
from s2s_handlers._engine.models.llm.runner import Sequence
from s2s_handlers._engine.models.whisper import messages as whisper
from s2s_handlers._engine.models.whisper import startup as whisper_startup
from s2s_handlers._engine.models.whisper.network import Network
from s2s_handlers._engine.models.whisper.runner import DecoderInput
from s2s_handlers._shared.mel import mel_filters

CONTEXT = 1400  # tokens in each sequence's cache, as in `s2s bench call --callers`


def milliseconds(step) -> str:
    return f"{1000 * min(timeit.repeat(step, number=1, repeat=5)):.2f}"


def time_whisper(folder: Path, device: torch.device) -> None:
    mels = json.loads((folder / "config.json").read_bytes())["num_mel_bins"]
    setup = whisper.Setup(folder, mel_filters(mels), whisper.Rules(50257, 50363, [], []))
    began = time.perf_counter()
    backend, error = whisper_startup.open_fast(Network(setup, device, torch.float16))
    print(f"Whisper: logits within {error:.2%}, ready in {time.perf_counter() - began:.0f} s")

    def encode() -> None:
        backend.encode(0, np.zeros(48_000, np.float32))
        torch.cuda.synchronize()

    print("  encoder, ms:", milliseconds(encode))
    for size in (1, 4, 16):
        inputs = [DecoderInput(slot % backend.slots, 8, 100, False) for slot in range(size)]
        print(f"  a token for {size}, ms:", milliseconds(lambda: backend.decode(inputs)))  # noqa: B023


def time_llm(folder: Path, device: torch.device) -> None:
    began = time.perf_counter()
    backend, error = llm_startup.open_fast(llm.Setup(folder, "cuda"), device, torch.bfloat16)
    backend.resize(grow=True)
    print(f"LLM: logits within {error:.2%}, ready in {time.perf_counter() - began:.0f} s")
    pages = -(-(CONTEXT + 512) // PAGE_SIZE)

    def batch(count: int, tokens: int) -> list[tuple[Sequence, int]]:
        sequences = [Sequence(slot, slot, llm.Request([1] * (CONTEXT + tokens), 1)) for slot in range(count)]
        for it in sequences:
            it.num_computed, it.pages = CONTEXT, list(range(it.slot * pages, (it.slot + 1) * pages))
            backend.open(it)
        return [(it, tokens) for it in sequences]

    prefill, decode = backend.steps
    for size in decode.sizes:
        step = batch(size, 1)
        print(f"  a token for {size}, ms:", milliseconds(lambda: backend.forward(step)))  # noqa: B023
    for size in prefill.sizes:
        step = batch(1, size)
        print(f"  {size} tokens of a prompt, ms:", milliseconds(lambda: backend.forward(step)))  # noqa: B023


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("whisper", type=Path)
    parser.add_argument("llm", type=Path)
    arguments, gpu = parser.parse_args(), open_device("cuda")
    time_whisper(arguments.whisper, gpu)
    time_llm(arguments.llm, gpu)
