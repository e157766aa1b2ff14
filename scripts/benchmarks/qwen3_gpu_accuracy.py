"""How closely the CUDA path follows the plain network in float32.

    python -m scripts.benchmarks.qwen3_gpu_accuracy bfloat16|float32 FOLDER

FOLDER holds a CustomVoice checkpoint; `s2s_pipelines.bench.random_qwen3.write_checkpoint` makes a random one.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from s2s_handlers._engine.models.qwen3_tts.fast import check
from s2s_handlers._engine.models.qwen3_tts.messages import Setup
from s2s_handlers._engine.models.qwen3_tts.network.load import load_codec, load_talker
from s2s_handlers._engine.models.qwen3_tts.profiles import Profile
from s2s_handlers._engine.models.qwen3_tts.startup import open_backend, open_fast
from tests.handlers.qwen3.engine import crowd


def bfloat16(folder: Path, device: torch.device) -> None:
    """The default path. Plain bfloat16 shows how much of its error is rounding."""
    backend, _ = open_fast(Setup(folder, profile=Profile(max_streams=64)), device, torch.bfloat16)
    frames = np.random.default_rng(1).integers(2048, size=(200, 16))
    for words, count in ((12, 24), (3000, 1)):
        prompt = replace(crowd.requests(folder, 4, 1, words)[3].prompt, queued=())
        exact, rounded = (
            check.plain_logits(load_talker(folder, device, dtype), prompt, frames[:16])
            for dtype in (torch.float32, torch.bfloat16)
        )
        found = check.fast_logits(backend, count, prompt, frames[:16])
        print(f"Forced logits, a prompt of {len(prompt.rows)} rows in a batch of {count}, against float32:")
        for name, logits in (("fast", found), ("plain bfloat16", rounded)):
            mean = ((logits - exact).std(-1) / exact.std(-1)).mean()
            print(f"  {name}: mean error {mean:.2%}, worst {check.logit_error(logits, exact):.2%}")
    exact = check.plain_samples(load_codec(folder), frames)
    for count, chunk in ((1, 1), (4, 8), (1, 32)):
        ratio = check.snr_db(check.fast_samples(backend, count, chunk, frames), exact)
        print(f"Codec, {count} x {len(frames)} frames in chunks of {chunk}, against the CPU: {ratio:.1f} dB")


def float32(folder: Path, device: torch.device) -> None:
    backend, _ = open_fast(Setup(folder, profile=Profile(max_streams=24)), device, torch.float32)
    requests = crowd.requests(folder, 48, frames=80)
    together = crowd.run(backend, requests, gap=3, cancel={index: index for index in range(2, 48, 3)})
    finished = [index for index, heard in enumerate(together) if heard.stop]
    compared = finished[::4]
    same = sum(crowd.run(backend, [requests[index]])[0].codes == together[index].codes for index in compared)
    print(f"Alone, and among 48 of which {48 - len(finished)} are cancelled: {same} of {len(compared)} equal")

    short = [replace(request, max_frames=12) for request in requests[:4]]
    pairs = list(
        zip(crowd.run(backend, short), crowd.run(open_backend(Setup(folder))[0], short), strict=True)
    )
    differences = [np.abs(ours.samples - cpu.samples).max() for ours, cpu in pairs if ours.codes == cpu.codes]
    print(
        f"Against the CPU, 12 frames in each of four voice modes: {len(differences)} of 4 have equal codes,"
    )
    print(f"  and their audio is within {max(differences, default=np.nan):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtype", choices=["bfloat16", "float32"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with torch.no_grad():
        (bfloat16 if arguments.dtype == "bfloat16" else float32)(arguments.folder, torch.device("cuda"))
