"""Chooses the size of the LLM's KV cache."""

import torch

from s2s_handlers._engine.common.config import PAGE_SIZE, StackConfig
from s2s_handlers._engine.common.memory import release_memory

from .messages import Setup

FREE_SHARE = 0.7  # of the GPU's free memory; the rest is for the graphs and for other programs
GPU_CACHES, CPU_CACHES = 128, 4  # the default size, in full-length contexts; most calls are far shorter


def count_pages(setup: Setup, config: StackConfig, dtype: torch.dtype, grow: bool) -> int:
    """Always enough for one full-length context. Drop the old cache before calling this."""
    minimum, on_gpu = -(-setup.context // PAGE_SIZE), setup.device.startswith("cuda")
    # Otherwise torch would allocate a small cache inside the old one's block, and keep the whole block.
    release_memory()
    if not grow:
        return minimum
    pages = minimum * (setup.caches or (GPU_CACHES if on_gpu else CPU_CACHES))
    if on_gpu:
        page_bytes = PAGE_SIZE * config.layers * config.kv_heads * 2 * config.head_size * dtype.itemsize
        pages = min(pages, int(FREE_SHARE * torch.cuda.mem_get_info()[0] // page_bytes))
    return max(minimum, pages)
