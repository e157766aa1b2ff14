"""The LLM in ordinary PyTorch, with its modules named as the checkpoint names its tensors."""

from pathlib import Path

import torch
from torch import Tensor, nn

from s2s_handlers._engine.common.transformer import Stack
from s2s_handlers._engine.common.weights import Device, SkipWeightInit, load_weights

from .config import LLMConfig, read_config

TOP_K = 40


class Decoder(Stack):
    def __init__(self, config: LLMConfig) -> None:
        super().__init__(config.stack)
        self.embed_tokens = nn.Embedding(config.vocabulary, config.stack.width)


class Network(nn.Module):
    def __init__(self, config: LLMConfig) -> None:
        super().__init__()
        self.config = config
        self.model = Decoder(config)
        self.lm_head = None if config.tied else nn.Linear(config.stack.width, config.vocabulary, bias=False)

    @property
    def head(self) -> Tensor:
        return (self.lm_head or self.model.embed_tokens).weight


def load_network(folder: Path, device: Device, dtype: torch.dtype) -> Network:
    config = read_config(folder)
    with torch.device("meta"), SkipWeightInit():
        network = Network(config)
    # Some checkpoints store a tied table twice, and early Llamas store RoPE's frequencies.
    unused = {f"model.layers.{index}.self_attn.rotary_emb.inv_freq" for index in range(config.stack.layers)}
    load_weights(network, folder, device, dtype, unused | {"lm_head.weight"} if config.tied else unused)
    return network


def sample(logits: Tensor, settings: Tensor) -> Tensor:
    """A token for each row, or -1 where the logits are not finite. It never syncs with the GPU.

    A row of `settings` has the temperature (0 is greedy), top-p, and a uniform number in [0, 1).
    """
    temperature, top_p, uniform = settings.split(1, -1)
    scores, tokens = logits.topk(min(TOP_K, logits.shape[-1]))  # NaN ranks first
    scores = scores.float()
    total = ((scores - scores[:, :1]) / temperature.clamp(min=1e-30)).exp().cumsum(-1)
    kept = total.gather(1, (total < top_p * total[:, -1:]).sum(-1, keepdim=True))
    rank = (total < uniform * kept * (temperature > 0)).sum(-1, keepdim=True)
    return torch.where(scores[:, :1].isfinite(), tokens.gather(1, rank), -1)
