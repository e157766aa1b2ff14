"""How large the LLM's key-value cache is."""

import torch

from s2s_handlers._engine.common.config import PAGE_ROWS, StackConfig
from s2s_handlers._engine.common.memory import release_memory

from .messages import Setup

FREE_SHARE = 0.7  # of the GPU's free memory; the rest is for the graphs and for other programs
GPU_CACHES, CPU_CACHES = 128, 4  # whole contexts that are worth keeping; most calls are far shorter


def count_pages(setup: Setup, config: StackConfig, dtype: torch.dtype, grow: bool) -> int:
    """Never fewer than one whole context. The old cache must have been dropped."""
    least, on_gpu = -(-setup.context // PAGE_ROWS), setup.device.startswith("cuda")
    release_memory()  # or a small cache would be cut out of the old one's block, and hold all of it
    if not grow:
        return least
    pages = least * (setup.caches or (GPU_CACHES if on_gpu else CPU_CACHES))
    if on_gpu:
        page_bytes = PAGE_ROWS * config.layers * config.kv_heads * 2 * config.head_size * dtype.itemsize
        pages = min(pages, int(FREE_SHARE * torch.cuda.mem_get_info()[0] // page_bytes))
    return max(least, pages)
