"""Where a transformers model runs, and in what precision."""

import inspect
import logging
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from s2s import S2SError
from s2s_handlers._shared import nvidia

log = logging.getLogger(__name__)

Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


def start(model: str, device: str, dtype: str, threads: int, load: Callable[[str, Any], None]) -> None:
    """Call `load(device, dtype)`, which must run the model once: a GPU's faults show no sooner."""
    import torch

    place = _best_device(model) if device == "auto" else device
    try:
        precision = dtype
        if dtype == "auto":
            ampere = place.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
            precision = "float32" if place == "cpu" else "bfloat16" if ampere else "float16"
        if place == "cpu":
            torch.set_num_threads(threads)
        # It makes a new plan for each length of a growing cache, which takes longer than the step.
        torch.backends.cuda.enable_cudnn_sdp(False)
        load(place, getattr(torch, precision))
    except (RuntimeError, AssertionError) as error:  # torch asserts when it was built without CUDA
        way_out = {"cpu": "", "mps": f"\n{nvidia.WAY_OUT}"}.get(place, f"\n{nvidia.advice()}")
        raise S2SError(f"Cannot run {model} on {place}: {error}{way_out}") from error
    except (OSError, ValueError) as error:
        raise S2SError(f"Cannot load {model}: {error}") from error
    log.info("Running %s on %s, in %s", model, place, precision)


def _best_device(model: str) -> str:
    import torch

    gpu = nvidia.find_gpu()
    if gpu and (problem := nvidia.why_unusable(gpu)):
        log.warning("%s runs on the CPU, because %s", model, problem)
        return "cpu"
    if gpu or torch.cuda.is_available():  # to torch, an AMD card is "cuda" too
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def cache_argument(model: Any) -> str:
    """What this model, in this version of transformers, calls its cache."""
    takes = inspect.signature(model.forward).parameters
    return next((name for name in ("past_key_values", "cache_params") if name in takes), "cache")
