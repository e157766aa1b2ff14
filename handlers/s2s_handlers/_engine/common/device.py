"""Opens a model's device, and falls back to the plain network if the fast path cannot be used."""

import logging
import traceback
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from .config import CheckpointError
from .memory import release_memory

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_LOGIT_ERROR = 0.1  # rounding to bfloat16 gives a few hundredths, and a wrong kernel about 1


class FastPathMismatch(Exception):
    """The fast path's output differs from the plain network's."""


def open_device(name: str) -> torch.device:
    torch.set_grad_enabled(False)
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        # cuDNN makes a new plan for each length of a growing cache, which takes longer than the step.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def has_fast_path(model: str, device: torch.device) -> bool:
    if device.type == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        log.warning("%s is using its safe and much slower path: the fast one needs an RTX 30 or later", model)
        return False
    return device.type == "cuda"


def try_fast_path(model: str, start: Callable[[], T]) -> T | None:
    """Returns None if `start` fails for a reason that may not affect the plain network."""
    try:
        return start()
    except (CheckpointError, MemoryError, torch.OutOfMemoryError):  # the slow path would only hide these
        raise
    except Exception as error:
        # Log the error as text, because a record that holds the exception would keep its tensors alive.
        log.warning(
            "%s is using its safe and much slower path, as the fast one failed: %s", model, str(error)
        )
        log.debug("%s", traceback.format_exc())
    release_memory()
    return None


def logit_errors(found: Tensor, expected: Tensor) -> Tensor:
    """Each row's error, relative to the standard deviation of its logits. A constant offset is ignored."""
    found, expected = found.float().cpu(), expected.float().cpu()
    return (found - expected).std(-1) / expected.std(-1)


def check_logits(found: Tensor, expected: Tensor, where: str) -> float:
    """Returns the mean error, or raises FastPathMismatch if it is too large or NaN."""
    if not (error := logit_errors(found, expected).mean().item()) <= MAX_LOGIT_ERROR:
        raise FastPathMismatch(f"its logits are off by {error:.0%} in {where}")
    return error
