"""The speaker encoder (ECAPA-TDNN) of the Base checkpoints: a recording to a vector of the talker's width."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .config import SAMPLE_RATE

MEL_BANDS, FFT_SIZE, HOP = 128, 1024, 256


def log_mel(samples: Tensor) -> Tensor:
    """[samples] to [bands, time], on Slaney's scale: linear up to 1 kHz (15 mel), logarithmic above."""
    step = math.log(6.4) / 27
    mels = torch.linspace(0, 15 + math.log(SAMPLE_RATE / 2000) / step, MEL_BANDS + 2, dtype=torch.float64)
    edges = torch.where(mels < 15, mels * 1000 / 15, 1000 * ((mels - 15) * step).exp())[:, None]
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.linspace(0, SAMPLE_RATE / 2, FFT_SIZE // 2 + 1, dtype=torch.float64)
    triangles = torch.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clamp(min=0)

    padded = F.pad(samples[None], [(FFT_SIZE - HOP) // 2] * 2, "reflect")[0]
    window = torch.hann_window(FFT_SIZE).to(samples)
    spectrum = torch.stft(padded, FFT_SIZE, HOP, window=window, center=False, return_complex=True)
    magnitude = (spectrum.abs().square() + 1e-9).sqrt()
    return ((triangles * 2 / (high - low)).to(samples) @ magnitude).clamp(min=1e-5).log()


def _statistics(x: Tensor, weights: Tensor | float) -> Tensor:
    """The weighted mean and deviation over time: [channels, time] to [2 x channels, 1]."""
    mean = (weights * x).sum(-1, keepdim=True)
    variance = (weights * (x - mean).square()).sum(-1, keepdim=True)
    return torch.cat([mean, variance.clamp(min=1e-12).sqrt()])


class TimeDelay(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, 1, "same", dilation, padding_mode="reflect")

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x).relu()


class Block(nn.Module):
    """Res2Net, in which each group of channels also takes the one before, then squeeze and excitation."""

    def __init__(self, channels: int, groups: int, squeezed: int, dilation: int) -> None:
        super().__init__()
        self.tdnn1, self.tdnn2 = TimeDelay(channels, channels), TimeDelay(channels, channels)
        self.groups = [
            TimeDelay(channels // groups, channels // groups, 3, dilation) for _ in range(groups - 1)
        ]
        self.res2net_block = nn.ModuleDict({"blocks": nn.ModuleList(self.groups)})
        self.se_block = nn.ModuleDict(
            {"conv1": nn.Conv1d(channels, squeezed, 1), "conv2": nn.Conv1d(squeezed, channels, 1)}
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.tdnn1(x).chunk(len(self.groups) + 1))
        for index, group in enumerate(self.groups, 1):
            parts[index] = group(parts[index] + parts[index - 1] if index > 1 else parts[index])
        y = self.tdnn2(torch.cat(parts))
        squeezed = self.se_block["conv1"](y.mean(-1, keepdim=True)).relu()
        return x + y * self.se_block["conv2"](squeezed).sigmoid()


class SpeakerEncoder(nn.Module):
    def __init__(self, sizes: Mapping[str, Any]) -> None:
        super().__init__()
        # The published configs only give `enc_dim`.
        channels = sizes.get("enc_channels", [512])[0]
        squeezed, attention = sizes.get("enc_se_channels", 128), sizes.get("enc_attention_channels", 128)
        joined = 3 * channels
        blocks = [Block(channels, 8, squeezed, dilation) for dilation in (2, 3, 4)]
        self.blocks = nn.ModuleList([TimeDelay(MEL_BANDS, channels, 5), *blocks])
        self.mfa = TimeDelay(joined, joined)
        self.asp = nn.ModuleDict(
            {"tdnn": TimeDelay(3 * joined, attention), "conv": nn.Conv1d(attention, joined, 1)}
        )
        self.fc = nn.Conv1d(2 * joined, sizes["enc_dim"], 1)

    def forward(self, samples: Tensor) -> Tensor:
        outputs = [log_mel(samples)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        x = self.mfa(torch.cat(outputs[2:]))
        context = _statistics(x, 1 / x.shape[-1]).expand(-1, x.shape[-1])
        weights = self.asp["conv"](self.asp["tdnn"](torch.cat([x, context])).tanh()).softmax(-1)
        return self.fc(_statistics(x, weights))[:, 0]
