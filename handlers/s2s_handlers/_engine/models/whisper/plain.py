"""The backend with torch's own attention: used on the CPU, and as the fallback on a GPU."""

from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional as F

from .messages import WINDOW_SAMPLES, Floats
from .network import Network, attention
from .runner import DecoderInput


class PlainBackend:
    slots = 4

    def __init__(self, network: Network) -> None:
        self._network, config = network, network.config
        self._heads = config.decoder_attention_heads
        self._audio: dict[int, list[Tensor]] = {}
        shape = self.slots, config.decoder_layers, config.max_target_positions, 2 * config.d_model
        self._text = torch.empty(shape, dtype=network.dtype, device=network.device)

    def encode(self, slot: int, samples: Floats) -> None:
        window = F.pad(torch.tensor(samples), (0, WINDOW_SAMPLES - len(samples)))
        self._audio[slot] = self._network.encode(window.to(self._network.device))

    def decode(self, inputs: list[DecoderInput]) -> Floats:
        runs = [list(run) for _, run in groupby(inputs, lambda item: item.slot)]
        sizes = [len(run) for run in runs]

        def attend(layer: int, qkv: Tensor) -> Tensor:
            outputs = []
            for run, part in zip(runs, qkv.split(sizes), strict=True):
                start, width = run[0].position, part.shape[1] // 3
                cache = self._text[run[0].slot, layer, : start + len(run)]
                cache[start:] = part[:, width:]
                mask = torch.ones(len(run), len(cache), dtype=torch.bool, device=qkv.device).tril(start)
                outputs.append(attention(part[:, :width], cache, self._heads, mask))
            return torch.cat(outputs)

        def cross_attend(layer: int, queries: Tensor) -> Tensor:
            pairs = zip(queries.split(sizes), (self._audio[run[0].slot][layer] for run in runs), strict=True)
            return torch.cat([attention(part, audio, self._heads) for part, audio in pairs])

        _, positions, tokens, first = torch.tensor(inputs, device=self._network.device).T
        self._logits = self._network.decode(tokens, positions, attend, cross_attend)
        return self._network.choose(self._logits, first).cpu().numpy()

    def logits(self, index: int) -> Floats:
        return self._logits[index].cpu().numpy().copy()
