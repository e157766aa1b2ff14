"""The transformer of the LLM, and of Qwen3-TTS's talker, code predictor and codec."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .config import StackConfig


@dataclass
class Cache:
    """The KV cache of one sequence, or of a batch of sequences of equal length."""

    length: int = 0
    # By layer: keys and values, each [batch, kv heads, rows, head size]. They are replaced, never written to.
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def copy(self) -> "Cache":
        return Cache(self.length, dict(self.layers))


def rope_angles(positions: Tensor, config: StackConfig) -> Tensor:
    """[..., head size / 2] in float32."""
    steps = torch.arange(0, config.head_size, 2, dtype=torch.float32, device=positions.device)
    frequencies = 1.0 / config.rope_base ** (steps / config.head_size)
    if scaling := config.rope_scaling:
        turns = frequencies * scaling.positions / (2 * torch.pi)
        kept = ((turns - scaling.low) / (scaling.high - scaling.low)).clamp(0, 1)
        frequencies = frequencies * (kept + (1 - kept) / scaling.factor)
    return positions[..., None].float() * frequencies


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class RMSNorm(nn.Module):
    def __init__(self, width: int, epsilon: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width))
        self.epsilon = epsilon

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * F.rms_norm(x.float(), x.shape[-1:], eps=self.epsilon).to(x.dtype)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x


class Attention(nn.Module):
    def __init__(self, config: StackConfig, index: int, head_norms: bool) -> None:
        super().__init__()
        self.config, self.index = config, index
        self.q_proj = nn.Linear(config.width, config.heads * config.head_size, bias=False)
        self.k_proj = nn.Linear(config.width, config.kv_heads * config.head_size, bias=False)
        self.v_proj = nn.Linear(config.width, config.kv_heads * config.head_size, bias=False)
        self.o_proj = nn.Linear(config.heads * config.head_size, config.width, bias=False)
        self.q_norm = RMSNorm(config.head_size, config.epsilon) if head_norms else nn.Identity()
        self.k_norm = RMSNorm(config.head_size, config.epsilon) if head_norms else nn.Identity()

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, caches: Sequence[Cache]) -> Tensor:
        q, k, v = (
            project(x).unflatten(-1, (-1, self.config.head_size)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = rotate(self.q_norm(q), cos, sin), rotate(self.k_norm(k), cos, sin)
        parts = zip(*(part.chunk(len(caches)) for part in (q, k, v)), caches, strict=True)
        return self.o_proj(torch.cat([self._attend(*part) for part in parts]).transpose(1, 2).flatten(2))

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, cache: Cache) -> Tensor:
        if past := cache.layers.get(self.index):
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        window = self.config.window
        cache.layers[self.index] = (k[:, :, 1 - window :], v[:, :, 1 - window :]) if window else (k, v)
        new, known, mask = q.shape[2], k.shape[2], None
        if new > 1:
            mask = torch.ones(new, known, dtype=torch.bool, device=q.device).tril(known - new)
            mask = mask.triu(known - new - window + 1) if window else mask
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


class MLP(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.width, config.mlp_width, bias=False)
        self.up_proj = nn.Linear(config.width, config.mlp_width, bias=False)
        self.down_proj = nn.Linear(config.mlp_width, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    """Qwen3's layer. The codec's has no norm on queries and keys, and scales each branch instead."""

    def __init__(self, config: StackConfig, index: int, codec: bool) -> None:
        super().__init__()
        self.input_layernorm = RMSNorm(config.width, config.epsilon)
        self.self_attn = Attention(config, index, head_norms=config.head_norms and not codec)
        self.self_attn_layer_scale = LayerScale(config.width) if codec else nn.Identity()
        self.post_attention_layernorm = RMSNorm(config.width, config.epsilon)
        self.mlp = MLP(config)
        self.mlp_layer_scale = LayerScale(config.width) if codec else nn.Identity()

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, caches: Sequence[Cache]) -> Tensor:
        x = x + self.self_attn_layer_scale(self.self_attn(self.input_layernorm(x), cos, sin, caches))
        return x + self.mlp_layer_scale(self.mlp(self.post_attention_layernorm(x)))


class Stack(nn.Module):
    def __init__(self, config: StackConfig, *, codec: bool = False) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(Layer(config, index, codec) for index in range(config.layers))
        self.norm = RMSNorm(config.width, config.epsilon)

    def forward(self, x: Tensor, caches: Sequence[Cache]) -> Tensor:
        """Append `x` [batch, tokens, width]. Pass one cache per sequence, or one for the whole batch."""
        rows = x.shape[1]
        positions = torch.tensor([cache.length for cache in caches])[:, None, None] + torch.arange(rows)
        angles = rope_angles(positions.to(x.device), self.config)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for layer in self.layers:
            x = layer(x, cos, sin, caches)
        for cache in caches:
            cache.length += rows
        return self.norm(x)
