"""What the models' configs have in common. It works without torch."""

from dataclasses import dataclass

PAGE_SIZE = 64  # tokens in one page of the KV cache


class CheckpointError(ValueError):
    """The folder does not hold the checkpoint that its config describes."""


@dataclass(frozen=True)
class RopeScaling:
    """Llama 3's scaling: frequencies with fewer than `low` cycles in `positions` are divided by `factor`."""

    factor: float
    low: float
    high: float  # frequencies with more cycles than this are kept, and those in between are blended
    positions: int


@dataclass(frozen=True)
class StackConfig:
    """The sizes of one transformer."""

    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    rope_base: float
    epsilon: float
    window: int | None = None  # the sliding window, which includes the token itself
    head_norms: bool = True  # QK-norm, as in Qwen3
    rope_scaling: RopeScaling | None = None
