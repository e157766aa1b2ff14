"""The codec's decoder: frames to samples, the same in chunks of any size as in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from s2s_handlers._engine.common.transformer import Cache, Stack

from .config import CODEBOOK_SIZE, FRAME_CODES, CodecConfig


@dataclass
class CodecState:
    """What one stream carries from chunk to chunk. Its tensors are replaced, never written to."""

    tails: dict[nn.Module, Tensor] = field(default_factory=dict)  # each convolution's last inputs
    cache: Cache = field(default_factory=Cache)

    def copy(self) -> "CodecState":
        return CodecState(dict(self.tails), self.cache.copy())


States = Sequence[CodecState]


def _with_past(owner: nn.Module, x: Tensor, states: States, steps: int) -> Tensor:
    """Put each stream's previous `steps` inputs, zeros at first, before `x` [batch, channels, time]."""
    if not steps:
        return x
    zeros = x.new_zeros(x.shape[1], steps)
    x = torch.cat([torch.stack([state.tails.get(owner, zeros) for state in states]), x], -1)
    for state, row in zip(states, x, strict=True):
        state.tails[owner] = row[:, -steps:].clone()
    return x


class CausalConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, dilation=dilation, groups=groups)
        self.history = (kernel - 1) * dilation

    def forward(self, x: Tensor, states: States) -> Tensor:
        return self.conv(_with_past(self, x, states, self.history))


class Upsample(nn.Module):
    """A transposed convolution. With a kernel of two strides, an output also needs the input before."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose1d(inputs, outputs, kernel, stride)
        self.history = kernel // stride - 1

    def forward(self, x: Tensor, states: States) -> Tensor:
        # As one matrix product: on a CPU, torch's own takes up to five times as long for a short chunk.
        weight, stride = self.conv.weight, self.conv.stride[0]
        y = _with_past(self, x, states, self.history).mT @ weight.flatten(1)
        y = y.unflatten(-1, weight.shape[1:]).transpose(1, 2)  # [batch, channels, time, kernel]
        if self.history:
            y = y[:, :, 1:, :stride] + y[:, :, :-1, stride:]
        return y.flatten(2) + cast(Tensor, self.conv.bias)[:, None]


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.empty(channels))
        self.beta = nn.Parameter(torch.empty(channels))

    def forward(self, x: Tensor, states: States = ()) -> Tensor:
        waves = (x * self.alpha.exp()[:, None]).sin_().square_()
        return waves.div_(self.beta.exp()[:, None] + 1e-9).add_(x)


class ConvNeXt(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dwconv = CausalConv(width, width, 7, groups=width)
        self.norm = nn.LayerNorm(width, 1e-6)
        self.pwconv1 = nn.Linear(width, 4 * width)
        self.pwconv2 = nn.Linear(4 * width, width)
        self.gamma = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor, states: States) -> Tensor:
        mixed = self.norm(self.dwconv(x, states).mT)
        return x + (self.gamma * self.pwconv2(F.gelu(self.pwconv1(mixed)))).mT


class ResidualUnit(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.act1, self.conv1 = Snake(channels), CausalConv(channels, channels, 7, dilation)
        self.act2, self.conv2 = Snake(channels), CausalConv(channels, channels, 1)

    def forward(self, x: Tensor, states: States) -> Tensor:
        return x + self.conv2(self.act2(self.conv1(self.act1(x), states)), states)


class Series(nn.ModuleList):
    def forward(self, x: Tensor, states: States) -> Tensor:
        for module in self:
            x = module(x, states)
        return x


class Stage(nn.Module):
    def __init__(self, inputs: int, stride: int) -> None:
        super().__init__()
        units = [ResidualUnit(inputs // 2, dilation) for dilation in (1, 3, 9)]
        self.block = Series([Snake(inputs), Upsample(inputs, inputs // 2, 2 * stride, stride), *units])

    def forward(self, x: Tensor, states: States) -> Tensor:
        return self.block(x, states)


class Codebook(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding_sum = nn.Parameter(torch.empty(CODEBOOK_SIZE, width))
        self.cluster_usage = nn.Parameter(torch.empty(CODEBOOK_SIZE))

    def forward(self, codes: Tensor) -> Tensor:
        return self.embedding_sum[codes] / self.cluster_usage[codes].clamp(min=1e-5)[..., None]


class Dequantizer(nn.Module):
    def __init__(self, codebooks: int, width: int) -> None:
        super().__init__()
        self.codebooks = [Codebook(width // 2) for _ in range(codebooks)]
        layers = nn.ModuleList(nn.ModuleDict({"_codebook": codebook}) for codebook in self.codebooks)
        self.vq = nn.ModuleDict({"layers": layers})
        self.input_proj = nn.Conv1d(width, width // 2, 1, bias=False)  # published, but only training uses it
        self.output_proj = nn.Conv1d(width // 2, width, 1, bias=False)

    def forward(self, codes: Tensor) -> Tensor:
        vectors = [codebook(code) for codebook, code in zip(self.codebooks, codes.unbind(-1), strict=True)]
        return self.output_proj(torch.stack(vectors).sum(0).mT)


class CodecStack(Stack):
    def __init__(self, config: CodecConfig) -> None:
        super().__init__(config.transformer, codec=True)
        self.input_proj = nn.Linear(config.latent_width, config.transformer.width)
        self.output_proj = nn.Linear(config.transformer.width, config.latent_width)


class Codec(nn.Module):
    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.config = config
        width, latent = config.codebook_width, config.latent_width
        self.quantizer = nn.ModuleDict(
            {"rvq_first": Dequantizer(1, width), "rvq_rest": Dequantizer(FRAME_CODES - 1, width)}
        )
        self.pre_conv = CausalConv(width, latent, 3)
        self.pre_transformer = CodecStack(config)
        self.upsample = Series(
            Series([Upsample(latent, latent, stride, stride), ConvNeXt(latent)])
            for stride in config.latent_strides
        )
        stages = [Stage(config.channels >> index, it) for index, it in enumerate(config.stage_strides)]
        last = config.channels >> len(stages)
        self.decoder = Series(
            [CausalConv(latent, config.channels, 7), *stages, Snake(last), CausalConv(last, 1, 7)]
        )

    def decode(self, codes: Tensor, states: States) -> Tensor:
        """[batch, frames, 16] to [batch, frames x 1920], advancing a state for each stream."""
        x = self.quantizer["rvq_first"](codes[..., :1]) + self.quantizer["rvq_rest"](codes[..., 1:])
        stack = self.pre_transformer
        x = stack(stack.input_proj(self.pre_conv(x, states).mT), [state.cache for state in states])
        return self.decoder(self.upsample(stack.output_proj(x).mT, states), states)[:, 0].clamp(-1, 1)
