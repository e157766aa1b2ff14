"""What the handlers that run in the engine share: their device, and the engine's errors as ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from s2s import Overloaded, S2SError
from s2s_handlers._engine import EngineError, EngineFull
from s2s_handlers._engine.common.config import CheckpointError
from s2s_handlers._shared import nvidia
from s2s_handlers._shared.cpu import cores


def engine_device(device: str, threads: int | None) -> str:
    """Handlers that get the same name share one engine. On a GPU, this process never imports torch."""
    gpu = nvidia.find_gpu()
    if device == "cpu" or (device == "auto" and gpu is None):
        import torch

        torch.set_num_threads(cores.budget(threads, most=8))
        return "cpu"
    if device != "mps" and (problem := nvidia.why_unusable(gpu)):
        raise S2SError(f"The engine cannot use the GPU: {problem}. {nvidia.WAY_OUT}")
    return "cuda" if device in ("auto", "cuda:0") else device


@contextmanager
def starting(model: str, device: str) -> Iterator[None]:
    try:
        yield
    except (CheckpointError, EngineError) as error:
        on_gpu = device.startswith("cuda") and isinstance(error, EngineError)
        way_out = f"\n{nvidia.advice()}" if on_gpu else ""
        raise S2SError(f"{model} could not start: {str(error).rstrip('.')}.{way_out}") from error


@contextmanager
def engine_errors_explained() -> Iterator[None]:
    try:
        yield
    except EngineFull as error:
        raise Overloaded(f"{error}.") from None
    except EngineError as error:
        raise S2SError(f"{error}.") from error
