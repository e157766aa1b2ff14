"""Whisper in ordinary PyTorch, with its modules named as the checkpoint names its tensors.

The decoder leaves attention to its caller, who owns the cache. So both backends run this same network.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from s2s_handlers._engine.common.config import CheckpointError
from s2s_handlers._engine.common.weights import Device, SkipWeightInit, load_weights

from .messages import Rules, Setup

FFT, HOP = 400, 160  # samples
Attend = Callable[[int, Tensor], Tensor]  # from a layer's number and its projections, [tokens, width]


@dataclass(frozen=True)
class WhisperConfig:
    """Named as in config.json."""

    d_model: int
    num_mel_bins: int
    vocab_size: int
    max_source_positions: int
    max_target_positions: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_dim: int


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.v_proj, self.out_proj = nn.Linear(width, width), nn.Linear(width, width)

    def fuse(self) -> None:
        """Once loaded, the three projections become one matrix."""
        self.weight = torch.cat([self.q_proj.weight, self.k_proj.weight, self.v_proj.weight])
        self.bias = torch.cat([self.q_proj.bias, torch.zeros_like(self.q_proj.bias), self.v_proj.bias])
        del self.q_proj, self.k_proj, self.v_proj

    def project(self, x: Tensor, first: int = 0, count: int = 3) -> Tensor:
        """Compute `count` of the projections Q, K and V, starting at `first`, and concatenate them."""
        rows = slice(first * x.shape[-1], (first + count) * x.shape[-1])
        return F.linear(x, self.weight[rows], self.bias[rows])


class Layer(nn.Module):
    def __init__(self, width: int, mlp_width: int, cross_attention: bool) -> None:
        super().__init__()
        self.self_attn_layer_norm, self.self_attn = nn.LayerNorm(width), Attention(width)
        if cross_attention:
            self.encoder_attn_layer_norm, self.encoder_attn = nn.LayerNorm(width), Attention(width)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, mlp_width), nn.Linear(mlp_width, width)

    def forward(self, x: Tensor, index: int, attend: Attend, cross_attend: Attend | None = None) -> Tensor:
        x = x + self.self_attn.out_proj(attend(index, self.self_attn.project(self.self_attn_layer_norm(x))))
        if cross_attend:
            queries = self.encoder_attn.project(self.encoder_attn_layer_norm(x), count=1)
            x = x + self.encoder_attn.out_proj(cross_attend(index, queries))
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class Encoder(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width, self.heads = config.d_model, config.encoder_attention_heads
        self.conv1 = nn.Conv1d(config.num_mel_bins, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(config.max_source_positions, width)
        self.layers = nn.ModuleList(
            Layer(width, config.encoder_ffn_dim, cross_attention=False) for _ in range(config.encoder_layers)
        )
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        x = F.gelu(self.conv2(F.gelu(self.conv1(features[None]))))[0].T.contiguous()
        x = x + self.embed_positions.weight
        width = x.shape[1]
        for index, layer in enumerate(self.layers):
            x = layer(x, index, lambda _, qkv: attention(qkv[:, :width], qkv[:, width:], self.heads))
        return self.layer_norm(x)


class Decoder(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width = config.d_model
        self.embed_tokens = nn.Embedding(config.vocab_size, width)
        self.embed_positions = nn.Embedding(config.max_target_positions, width)
        self.layers = nn.ModuleList(
            Layer(width, config.decoder_ffn_dim, cross_attention=True) for _ in range(config.decoder_layers)
        )
        self.layer_norm = nn.LayerNorm(width)


def attention(queries: Tensor, memory: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Attention for one sequence. `queries` is [tokens, width]; `memory` is keys and values, concatenated."""
    parts = queries, *memory.chunk(2, 1)
    q, k, v = (part.unflatten(1, (heads, -1)).transpose(0, 1)[None] for part in parts)
    return F.scaled_dot_product_attention(q, k, v, mask)[0].transpose(0, 1).flatten(1)


class Network:
    def __init__(self, setup: Setup, device: Device, dtype: torch.dtype) -> None:
        self.config = config = _read_config(setup.folder)
        self.device, self.dtype, self._rules = torch.device(device), dtype, setup.rules
        with torch.device("meta"), SkipWeightInit():
            self._encoder, self._decoder = Encoder(config), Decoder(config)
        parts = nn.ModuleDict({"model": nn.ModuleDict({"encoder": self._encoder, "decoder": self._decoder})})
        load_weights(parts, setup.folder, device, dtype, unused={"proj_out.weight"})
        for module in list(parts.modules()):
            if isinstance(module, Attention):
                module.fuse()
        # cuBLAS is much slower where the vocabulary's size is odd.
        self._table = F.pad(self._decoder.embed_tokens.weight, (0, 0, 0, -config.vocab_size % 64))
        del self._decoder.embed_tokens

        # The windowed Fourier transform, as one matrix product.
        angles = torch.outer(torch.arange(FFT), torch.arange(FFT // 2 + 1)).double() * (2 * torch.pi / FFT)
        window = torch.hann_window(FFT, dtype=torch.float64)[:, None]
        self._fourier = (torch.cat([angles.cos(), angles.sin()], 1) * window).float().to(device)
        self._filters = torch.tensor(setup.filters, device=device)
        self._suppression_masks = _suppression_masks(setup.rules).to(device)

    def encode(self, samples: Tensor) -> list[Tensor]:
        """From a whole window of samples to each decoder layer's keys and values, [1500, 2 x width]."""
        frames = F.pad(samples[None], (FFT // 2, FFT // 2), "reflect")[0].unfold(0, FFT, HOP)[:-1]
        power = (frames @ self._fourier).square().unflatten(1, (2, -1)).sum(1)
        levels = (self._filters @ power.T).clamp(min=1e-10).log10()
        audio = self._encoder(((levels.maximum(levels.max() - 8) + 4) / 4).to(self.dtype))
        layers = cast(list[Layer], self._decoder.layers)
        return [layer.encoder_attn.project(audio, first=1, count=2) for layer in layers]

    def decode(self, tokens: Tensor, positions: Tensor, attend: Attend, cross_attend: Attend) -> Tensor:
        """The logits after each token, in float32."""
        x = F.embedding(tokens, self._table) + self._decoder.embed_positions(positions)
        for index, layer in enumerate(self._decoder.layers):
            x = layer(x, index, attend, cross_attend)
        return F.linear(self._decoder.layer_norm(x), self._table)[:, : self.config.vocab_size].float()

    def choose(self, logits: Tensor, first: Tensor) -> Tensor:
        """Each row's best allowed token, its log probability, no-speech probability and language logits.

        `first` is 1 for the rows that choose a transcript's first token, and else 0.
        """
        rules = self._rules
        best, tokens = (logits[:, : rules.end + 1] + self._suppression_masks[first]).log_softmax(-1).max(-1)
        no_speech = logits.softmax(-1)[:, rules.no_speech]
        languages = logits[:, rules.languages.start : rules.languages.stop]
        return torch.column_stack([tokens.float(), best, no_speech, languages])


def _suppression_masks(rules: Rules) -> Tensor:
    masks = torch.zeros(2, rules.end + 1)
    masks[:, rules.suppressed] = masks[1, rules.suppressed_first] = -torch.inf
    return masks


def _read_config(folder: Path) -> WhisperConfig:
    try:
        fields = json.loads((folder / "config.json").read_bytes())
        return WhisperConfig(**{name: fields[name] for name in WhisperConfig.__annotations__})
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = f"its config has no {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{folder} is not a Whisper checkpoint for transformers: {reason}") from error
