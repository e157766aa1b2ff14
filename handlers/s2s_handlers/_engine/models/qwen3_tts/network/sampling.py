"""Samples codes from logits. The caller passes the random numbers, so batching does not change the codes."""

import torch
from torch import Tensor

from .config import CODEBOOK_SIZE
from .config import MIN_FRAMES as MIN_FRAMES


def apply_first_code_rules(logits: Tensor, seen: Tensor, penalty: float, end: int, may_end: bool) -> Tensor:
    """Apply the repetition penalty to the codes in `seen`, and ban special ids other than an allowed end."""
    logits = logits.float()
    logits = torch.where(seen, torch.where(logits < 0, logits * penalty, logits / penalty), logits)
    ids = torch.arange(logits.shape[-1], device=logits.device)
    return logits.masked_fill((ids >= CODEBOOK_SIZE) & ~((ids == end) & may_end), -torch.inf)


def probabilities(logits: Tensor, temperature: float, top_k: int, top_p: float) -> Tensor:
    logits = logits.float()
    logits = (logits - logits.amax(-1, keepdim=True)) / max(temperature, 1e-30)
    if 0 < top_k < logits.shape[-1]:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[..., -1:], -torch.inf)
    if top_p < 1:
        ranked, order = logits.softmax(-1).sort(descending=True)
        beyond = ranked.cumsum(-1) - ranked >= top_p
        logits = logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf)
    return logits.softmax(-1)


def sample(logits: Tensor, temperature: float, top_k: int, top_p: float, uniform: Tensor | float) -> Tensor:
    """The first code whose cumulative probability exceeds `uniform`, a number in [0, 1) for each row."""
    if temperature == 0:
        return logits.argmax(-1)
    cumulative = probabilities(logits, temperature, top_k, top_p).double().cumsum(-1)
    share = torch.as_tensor(uniform, dtype=torch.float64, device=logits.device)[..., None]
    return (cumulative <= share * cumulative[..., -1:]).sum(-1)
