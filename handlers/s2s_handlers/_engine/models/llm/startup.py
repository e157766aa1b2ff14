"""Chooses the LLM's backend, and proves the fast one on the loaded weights before it is used."""

import logging
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from s2s_handlers._engine.common.config import PAGE_ROWS
from s2s_handlers._engine.common.device import check_logits, has_fast_path, open_device, try_fast_path
from s2s_handlers._engine.common.memory import release_memory
from s2s_handlers._engine.common.transformer import Cache
from s2s_handlers._engine.messages import Ready
from s2s_handlers._engine.runner import Runner

from .config import read_config
from .messages import Request, Setup
from .network import Network, load_network
from .plain import PlainBackend
from .runner import MAX_BATCH, MAX_STREAMS, LLMRunner, Sequence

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
    from s2s_handlers._engine.cuda.ops import Card

    from .fast import FastBackend

    count, vocabulary = min(CHECK_TOKENS, setup.context), read_config(setup.folder).vocabulary
    tokens = torch.randint(vocabulary // 2, (count,), generator=torch.Generator().manual_seed(0)).tolist()
    # The plain network goes first and then makes room: a small GPU cannot hold both.
    expected = plain_logits(load_network(setup.folder, device, dtype), tokens)
    release_memory()
    backend = FastBackend(setup, Card.of(device), load_network(setup.folder, "cpu", dtype))
    log.info("Compiling the LLM's kernels; the first time, this can take a minute")
    backend.capture()
    error = check(backend, tokens, expected)
    if device.type == "cuda":
        prefill = backend.steps[0]
        seconds = {size: prefill.seconds(size) for size in prefill.sizes}
        allowed = max(LONGEST_STEP, 1.5 * min(seconds.values()))  # a slow GPU takes longer for any step
        backend.batch_tokens = max(size for size in seconds if seconds[size] <= allowed)
    return backend, error


def plain_logits(network: Network, tokens: list[int]) -> Tensor:
    """After each of the last MAX_BATCH tokens, the very last first."""
    model = network.model
    hidden = model(model.embed_tokens(torch.tensor([tokens], device=network.head.device)), [Cache()])
    return F.linear(hidden[0, -MAX_BATCH:].flip(0), network.head).cpu()


def check(backend: "FastBackend", tokens: list[int], expected: Tensor) -> float:
    """Runs every graph on the same text, in the same pages. Raises Disagreement."""

    def feed(*spans: tuple[int, int]) -> Tensor:
        batch = []
        for slot, (start, end) in enumerate(spans):
            sequence = Sequence(slot, slot, Request(tokens[:end], 1))
            sequence.fed, sequence.pages = start, list(reversed(range(-(-len(tokens) // PAGE_ROWS))))
            backend.open(sequence)
            batch.append((sequence, end - start))
        backend.forward(batch)
        return backend.logits[: len(batch)]

    (prefill, decode), end, errors = backend.steps, len(tokens), []
    for start in range(0, end, prefill.sizes[-1]):
        feed((start, min(end, start + prefill.sizes[-1])))
    for size in prefill.sizes:  # a part of a prompt, and beside it three replies
        found = feed((max(0, end - size + 3), end), *((end - 1 - back, end - back) for back in (1, 2, 3)))
        errors.append(check_logits(found, expected[:4], f"a step of {size} tokens"))
    for size in decode.sizes:  # at least four rows each, since a single one's error varies too much
        rows = [
            feed(*((end - 1 - back, end - back) for back in range(first, first + size))).clone()
            for first in range(0, max(4, size), size)
        ]
        errors.append(check_logits(torch.cat(rows), expected[: max(4, size)], f"a batch of {size}"))
    return max(errors)
