"""Returns unused memory to the GPU. It does not import torch, because MLX runs without it."""

import gc
import sys


def release_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
