"""The codec's encoder (that of Mimi): a recording to frames, for in-context cloning."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from s2s_handlers._engine.common.config import StackConfig
from s2s_handlers._engine.common.transformer import Attention, Cache, LayerScale, rope_angles

from .config import CODEBOOK_SIZE, FRAME_CODES


class PaddedConv(nn.Module):
    """Causal, and padded on the right to a whole stride."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, last: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, stride, bias=not last)
        self.left, self.stride, self.mode = kernel - stride, stride, "replicate" if last else "constant"

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.pad(x, (self.left, -x.shape[-1] % self.stride), self.mode))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.block = nn.Sequential(
            nn.ELU(), PaddedConv(channels, channels // 2, 3), nn.ELU(), PaddedConv(channels // 2, channels, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.block(x)


class EncoderLayer(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.input_layernorm = nn.LayerNorm(width, config.epsilon)
        self.self_attn = Attention(config, 0, head_norms=False)
        self.post_attention_layernorm = nn.LayerNorm(width, config.epsilon)
        up, down = nn.Linear(width, config.mlp_width, False), nn.Linear(config.mlp_width, width, False)
        self.mlp = nn.ModuleDict({"fc1": up, "fc2": down})
        self.self_attn_layer_scale, self.mlp_layer_scale = LayerScale(width), LayerScale(width)

    def forward(self, x: Tensor) -> Tensor:
        positions = torch.arange(x.shape[1], device=x.device)
        angles = rope_angles(positions, self.config)
        attended = self.self_attn(self.input_layernorm(x), angles.cos(), angles.sin(), [Cache()])
        x = x + self.self_attn_layer_scale(attended)
        wide = F.gelu(self.mlp["fc1"](self.post_attention_layernorm(x)))
        return x + self.mlp_layer_scale(self.mlp["fc2"](wide))


class NearestEntry(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed_sum = nn.Parameter(torch.empty(CODEBOOK_SIZE, width))
        self.cluster_usage = nn.Parameter(torch.empty(CODEBOOK_SIZE))
        self.initialized = nn.Parameter(torch.empty(1))  # published, but only training uses it

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The code of each row, and its residual."""
        entries = self.embed_sum / self.cluster_usage.clamp(min=1e-5)[:, None]
        codes = torch.cdist(x, entries).argmin(-1)
        return codes, x - entries[codes]


class Quantizer(nn.Module):
    def __init__(self, codebooks: int, outer: int, width: int) -> None:
        super().__init__()
        self.codebooks = [NearestEntry(width) for _ in range(codebooks)]
        self.layers = nn.ModuleList(nn.ModuleDict({"codebook": codebook}) for codebook in self.codebooks)
        self.input_proj = nn.Conv1d(outer, width, 1, bias=False)
        self.output_proj = nn.Conv1d(width, outer, 1, bias=False)  # likewise unused

    def forward(self, latent: Tensor, count: int) -> list[Tensor]:
        rest, columns = self.input_proj(latent).mT, []
        for codebook in self.codebooks[:count]:
            codes, rest = codebook(rest)
            columns.append(codes)
        return columns


class CodecEncoder(nn.Module):
    def __init__(self, sizes: Mapping[str, Any]) -> None:
        super().__init__()
        channels, width = sizes["num_filters"], sizes["hidden_size"]
        layers = nn.Sequential(PaddedConv(1, channels, 7))
        for stride in reversed(sizes["upsampling_ratios"]):
            layers.extend(
                [Residual(channels), nn.ELU(), PaddedConv(channels, 2 * channels, 2 * stride, stride)]
            )
            channels *= 2
        self.encoder = nn.ModuleDict({"layers": layers.extend([nn.ELU(), PaddedConv(channels, width, 3)])})

        # The config names a 10 s window, which the official package does not apply; nor do we.
        heads = sizes["num_attention_heads"], sizes["num_key_value_heads"], sizes["head_dim"]
        depth, mlp_width = sizes["num_hidden_layers"], sizes["intermediate_size"]
        stack = StackConfig(depth, width, mlp_width, *heads, sizes["rope_theta"], sizes["norm_eps"])
        self.encoder_transformer = nn.ModuleDict(
            {"layers": nn.Sequential(*(EncoderLayer(stack) for _ in range(depth)))}
        )
        self.downsample = PaddedConv(width, width, 4, 2, last=True)
        self.quantizer = nn.ModuleDict(
            {
                f"{name}_residual_vector_quantizer": Quantizer(count, width, sizes["codebook_dim"])
                for name, count in [("semantic", 1), ("acoustic", sizes["num_quantizers"] - 1)]
            }
        )

    def forward(self, samples: Tensor) -> Tensor:
        """[samples] to [frames, 16]."""
        x = self.encoder["layers"](samples[None, None])
        latent = self.downsample(self.encoder_transformer["layers"](x.mT).mT)[0]
        semantic, acoustic = self.quantizer.values()
        return torch.stack(semantic(latent, 1) + acoustic(latent, FRAME_CODES - 1), 1)
