"""What the models' configs have in common. It works without torch."""

from dataclasses import dataclass

PAGE_ROWS = 64  # keys and values are handed out in pages of this many tokens


class CheckpointError(ValueError):
    """The folder does not hold the checkpoint that its config describes."""


@dataclass(frozen=True)
class RopeScaling:
    """Llama 3's. Frequencies that turn fewer than `low` times in `positions` are divided by `factor`."""

    factor: float
    low: float
    high: float  # those that turn more often than this are kept, and those between are blended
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
    window: int | None = None  # how many rows one attends to, itself included
    head_norms: bool = True  # on queries and keys, as in Qwen3
    rope_scaling: RopeScaling | None = None
