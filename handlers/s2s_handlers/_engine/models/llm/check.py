"""Compares the LLM's fast path with the plain network, through every CUDA graph."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.common.device import check_logits
from s2s_handlers._engine.common.transformer import Cache

from .messages import Request
from .network import Network
from .runner import MAX_BATCH, Sequence

if TYPE_CHECKING:
    from .fast import FastBackend


def plain_logits(network: Network, tokens: list[int]) -> Tensor:
    """The logits after each of the last MAX_BATCH tokens, in reverse order."""
    model = network.model
    hidden = model(model.embed_tokens(torch.tensor([tokens], device=network.head.device)), [Cache()])
    return F.linear(hidden[0, -MAX_BATCH:].flip(0), network.head).cpu()


def check(backend: "FastBackend", tokens: list[int], expected: Tensor) -> float:
    """Runs every graph on the same text, in the same pages. Raises FastPathMismatch."""

    def feed(*spans: tuple[int, int]) -> Tensor:
        batch = []
        for slot, (start, end) in enumerate(spans):
            sequence = Sequence(slot, slot, Request(tokens[:end], 1))
            sequence.num_computed, sequence.pages = start, list(reversed(range(-(-len(tokens) // PAGE_SIZE))))
            backend.open(sequence)
            batch.append((sequence, end - start))
        backend.forward(batch)
        return backend.logits[: len(batch)]

    (prefill, decode), end, errors = backend.steps, len(tokens), []
    for start in range(0, end, prefill.sizes[-1]):
        feed((start, min(end, start + prefill.sizes[-1])))
    for size in prefill.sizes:  # one chunk of a prefill, batched with three decodes
        found = feed((max(0, end - size + 3), end), *((end - 1 - back, end - back) for back in (1, 2, 3)))
        errors.append(check_logits(found, expected[:4], f"a step of {size} tokens"))
    for size in decode.sizes:  # compare at least four rows, since one row's error varies too much
        rows = [
            feed(*((end - 1 - back, end - back) for back in range(first, first + size))).clone()
            for first in range(0, max(4, size), size)
        ]
        errors.append(check_logits(torch.cat(rows), expected[: max(4, size)], f"a batch of {size}"))
    return max(errors)
