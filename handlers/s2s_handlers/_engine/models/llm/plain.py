"""The backend that runs the plain network: used on the CPU, and as the fallback on a GPU."""

import torch
from torch import Tensor
from torch.nn import functional as F

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.common.transformer import Cache

from .memory import count_pages
from .messages import Setup
from .network import Network, sample
from .runner import Batch, Sequence


class PlainBackend:
    def __init__(self, setup: Setup, network: Network) -> None:
        self._setup, self._network = setup, network
        self.batch_tokens = 32 if network.head.is_cpu else 256
        self.resize(grow=False)

    def resize(self, grow: bool) -> None:
        config, like = self._network.config.stack, self._network.head
        self._cache = like.new_empty(0)
        self.pages = count_pages(self._setup, config, like.dtype, grow)
        self._cache = like.new_empty(
            config.layers, 2, config.kv_heads, self.pages * PAGE_SIZE, config.head_size
        )

    def open(self, sequence: Sequence) -> None:
        pass

    def forward(self, batch: Batch) -> list[int]:
        # The network can only batch sequences that have the same number of new tokens.
        hidden: dict[Sequence, Tensor] = {}
        for count in {count for _, count in batch}:
            group = [sequence for sequence, size in batch if size == count]
            hidden.update(zip(group, self._forward_group(group, count), strict=True))
        logits = F.linear(torch.stack([hidden[sequence] for sequence, _ in batch]), self._network.head)
        settings = torch.tensor([sequence.settings(count) for sequence, count in batch], device=logits.device)
        return sample(logits, settings)[:, 0].tolist()

    def _forward_group(self, group: list[Sequence], count: int) -> Tensor:
        """Each sequence's last hidden state. Copies their pages out for the network, and new rows back."""
        model, device = self._network.model, self._cache.device
        within = torch.arange(PAGE_SIZE)
        rows = [(torch.tensor(it.pages)[:, None] * PAGE_SIZE + within).flatten().to(device) for it in group]
        caches = []
        for sequence, own in zip(group, rows, strict=True):
            past = self._cache.index_select(3, own[: sequence.num_computed])
            caches.append(
                Cache(sequence.num_computed, {at: (k[None], v[None]) for at, (k, v) in enumerate(past)})
            )
        tokens = torch.tensor(
            [it.tokens[it.num_computed : it.num_computed + count] for it in group], device=device
        )
        hidden = model(model.embed_tokens(tokens), caches)
        for sequence, own, cache in zip(group, rows, caches, strict=True):
            new = [torch.cat([k[:, :, -count:], v[:, :, -count:]]) for k, v in cache.layers.values()]
            self._cache.index_copy_(
                3, own[sequence.num_computed : sequence.num_computed + count], torch.stack(new)
            )
        return hidden[:, -1]
