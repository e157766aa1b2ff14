"""Qwen3-TTS on the CPU: the official package, our float32 and our int8, and the error that int8 adds.

    python -m scripts.benchmarks.qwen3_cpu [--model FOLDER]

Without a folder it writes a full-size 0.6B with random weights (2.5 GB, removed afterwards).
Each figure is the median time of a whole request, prefill and codec included, divided by its frames.
"""

import argparse
import json
import logging
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

from s2s import Audio, Job, Settings, Text
from s2s_handlers._engine.common.transformer import Cache
from s2s_handlers._engine.models.qwen3_tts.network.config import CODEBOOK_SIZE, FRAME_SECONDS, Sampling
from s2s_handlers._engine.models.qwen3_tts.network.int8 import quantize
from s2s_handlers._engine.models.qwen3_tts.network.load import load_talker
from s2s_handlers._engine.models.qwen3_tts.network.prompt import PromptBuilder, Voice
from s2s_handlers._engine.models.qwen3_tts.network.sampling import probabilities
from s2s_handlers._engine.models.qwen3_tts.network.tokenizer import TextTokenizer
from s2s_handlers.tts.qwen3.handler import Qwen3TTS
from s2s_pipelines.bench.random_qwen3 import write_checkpoint
from tests.handlers.qwen3 import reference

TEXT = "Luckily, our patient doctor waited by the river after dinner."


def seconds_a_frame(folder: Path, quantization: str | None, frames: int, runs: int) -> list[float]:
    settings = Settings(language="en", tts_options={"max_frames": frames, "ignore_eos": True})
    times = []
    with closing(Qwen3TTS(str(folder), "cpu", quantization=quantization, trim_silence=False)) as tts:
        for _ in range(runs):
            start = time.perf_counter()
            outputs = list(tts.process(iter([Text(TEXT)]), Job(settings)))
            made = sum(output.seconds for output in outputs if isinstance(output, Audio)) / FRAME_SECONDS
            times.append((time.perf_counter() - start) / made)
    return times


def forced_logits(folder: Path, dtype: torch.dtype, int8: bool, frames: torch.Tensor) -> torch.Tensor:
    """[frames, 16, 2048], with every pick forced to that of `frames`."""
    talker, tokenizer = load_talker(folder, dtype=dtype), TextTokenizer(folder)
    if int8:
        quantize(talker)
    prompt = PromptBuilder(talker.config, tokenizer).build(tokenizer.encode(TEXT), Voice("ryan"), "english")
    pad = talker.embed_text(torch.tensor([talker.config.ids.text_pad]))
    rows, cache, seen = talker.embed_prompt(prompt), Cache(), []
    for frame in frames:
        hidden, logits = talker(rows[None], [cache])
        seen.append(logits[0, :CODEBOOK_SIZE])
        talker.predict(
            hidden, frame[:1], lambda k, scores, frame=frame: seen.append(scores[0]) or frame[k, None]
        )
        rows = talker.embed_frames(frame) + pad
    return torch.stack(seen).float().unflatten(0, frames.shape)


def errors(folder: Path) -> dict[str, dict[str, float]]:
    """Against float32, with bfloat16, which GPUs use, for scale."""
    frames = torch.randint(CODEBOOK_SIZE, (12, 16), generator=torch.Generator().manual_seed(0))
    exact, results = forced_logits(folder, torch.float32, False, frames), {}
    for name in ("int8", "bfloat16"):
        logits = forced_logits(folder, torch.bfloat16, name == "int8", frames)
        probs = [probabilities(it, Sampling.temperature, Sampling.top_k, 1) for it in (exact, logits)]
        results[name] = {
            "logit_error_share": round(float((logits - exact).std() / exact.std()), 4),
            "same_greedy_pick": round(float((logits.argmax(-1) == exact.argmax(-1)).float().mean()), 3),
            "total_variation": round(float((probs[0] - probs[1]).abs().sum(-1).mean() / 2), 3),
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--frames", type=int, default=63)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder, frames, runs = (
            arguments.model or write_checkpoint(scratch, "0.6B"),
            arguments.frames,
            arguments.runs,
        )
        times = {
            "official": reference.run("seconds_a_frame", folder=folder, text=TEXT, frames=frames, runs=runs),
            "float32": seconds_a_frame(folder, None, frames, runs),
            "int8": seconds_a_frame(folder, "int8", frames, runs),
        }
        medians = {name: statistics.median(values) for name, values in times.items()}
        report = {
            "threads": torch.get_num_threads(),
            "seconds_a_frame": {
                name: [round(value, 3) for value in values] for name, values in times.items()
            },
            "times_faster": {name: round(medians["official"] / value, 2) for name, value in medians.items()},
            "error": errors(folder),
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
