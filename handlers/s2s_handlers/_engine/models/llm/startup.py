"""Chooses the LLM's backend, and checks the fast one on the loaded weights before it is used."""

import logging
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from s2s_handlers._engine.common.device import has_fast_path, open_device, try_fast_path
from s2s_handlers._engine.common.memory import release_memory
from s2s_handlers._engine.messages import Ready
from s2s_handlers._engine.runner import Runner

from .check import check, plain_logits
from .config import read_config
from .messages import Setup
from .network import load_network
from .plain import PlainBackend
from .runner import MAX_STREAMS, LLMRunner

if TYPE_CHECKING:
    from .fast import FastBackend

log = logging.getLogger(__name__)

CHECK_TOKENS = 600  # more than the largest step
LONGEST_STEP = 0.012  # seconds; a new stream of speech has about 40 ms of slack


def open_runner(setup: Setup, frugal: bool) -> tuple[Runner, Ready]:
    device = open_device(setup.device)
    setup = replace(setup, context=min(setup.context, read_config(setup.folder).positions))
    if has_fast_path("The LLM", device):
        name = setup.dtype or "bfloat16"
        if opened := try_fast_path("The LLM", partial(open_fast, setup, device, getattr(torch, name))):
            backend, error = opened
            description = f"CUDA graphs in {name} (logits within {error:.1%} of the plain network)"
            return LLMRunner(backend), Ready(description, True, MAX_STREAMS, setup.context)
    else:
        name = setup.dtype or ("float16" if device.type == "cuda" else "float32")
    plain = PlainBackend(setup, load_network(setup.folder, device, getattr(torch, name)))
    description = f"the plain network in {name} on {device}"
    return LLMRunner(plain), Ready(description, False, MAX_STREAMS, setup.context)


def open_fast(setup: Setup, device: torch.device, dtype: torch.dtype) -> tuple["FastBackend", float]:
    """The backend, and the largest error that the check found."""
    from s2s_handlers._engine.cuda.ops import GPU

    from .fast import FastBackend

    count, vocabulary = min(CHECK_TOKENS, setup.context), read_config(setup.folder).vocabulary
    tokens = torch.randint(vocabulary // 2, (count,), generator=torch.Generator().manual_seed(0)).tolist()
    # Run the plain network first and then free it, because a small GPU cannot hold both.
    expected = plain_logits(load_network(setup.folder, device, dtype), tokens)
    release_memory()
    backend = FastBackend(setup, GPU.of(device), load_network(setup.folder, "cpu", dtype))
    log.info("Compiling the LLM's kernels; the first time, this can take a minute")
    backend.capture()
    error = check(backend, tokens, expected)
    if device.type == "cuda":
        prefill = backend.steps[0]
        seconds = {size: prefill.seconds(size) for size in prefill.sizes}
        allowed = max(LONGEST_STEP, 1.5 * min(seconds.values()))  # a slow GPU takes longer for any step
        backend.batch_tokens = max(size for size in seconds if seconds[size] <= allowed)
    return backend, error
