"""The talker picks a frame's code 0, and its code predictor the other fifteen."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from s2s_handlers._engine.common.transformer import Cache, Stack

from .config import CODEBOOK_SIZE, FRAME_CODES, ModelConfig
from .prompt import Prompt


def _table(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(rows, width))  # skips a slow random fill


class TextProjection(nn.Module):
    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.linear_fc1 = nn.Linear(text_width, text_width)
        self.linear_fc2 = nn.Linear(text_width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear_fc2(F.silu(self.linear_fc1(x)))


class PredictorStack(Stack):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.predictor)
        self.codec_embedding = nn.ModuleList(
            _table(CODEBOOK_SIZE, config.talker.width) for _ in range(FRAME_CODES - 1)
        )


class CodePredictor(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        outer, width = config.talker.width, config.predictor.width
        self.small_to_mtp_projection = nn.Identity() if outer == width else nn.Linear(outer, width)
        self.model = PredictorStack(config)
        self.lm_head = nn.ModuleList(
            nn.Linear(width, CODEBOOK_SIZE, bias=False) for _ in range(FRAME_CODES - 1)
        )


class TalkerStack(Stack):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.talker)
        self.text_embedding = _table(config.text_vocabulary, config.text_width)
        self.codec_embedding = _table(config.codec_vocabulary, config.talker.width)


class Talker(nn.Module):
    """An input row is a text vector plus a codec vector."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.model = TalkerStack(config)
        self.text_projection = TextProjection(config.text_width, config.talker.width)
        self.codec_head = nn.Linear(config.talker.width, config.codec_vocabulary, bias=False)
        self.code_predictor = CodePredictor(config)

    def embed_text(self, ids: Tensor) -> Tensor:
        """[...] to [..., width]. The table may be kept in another type, or on another device."""
        table = self.model.text_embedding
        return self.text_projection(table(ids.to(table.weight.device)).to(self.model.norm.weight))

    def embed_frames(self, codes: Tensor) -> Tensor:
        """[..., 16] to [..., width]. A code of -1 adds nothing."""
        tables = [self.model.codec_embedding, *self.code_predictor.model.codec_embedding]
        vectors = [table(code) for table, code in zip(tables, codes.clamp(min=0).unbind(-1), strict=True)]
        return (torch.stack(vectors, -2) * (codes >= 0)[..., None]).sum(-2)

    def embed_prompt(self, prompt: Prompt) -> Tensor:
        """[rows, width]."""
        device = self.model.norm.weight.device
        ids = torch.tensor(prompt.rows)
        rows = self.embed_text(ids[:, 0]) + self.embed_frames(ids[:, 1:].to(device))
        if prompt.speaker is not None:
            rows[prompt.speaker_row] += torch.tensor(prompt.speaker).to(rows)
        return rows

    def forward(self, rows: Tensor, caches: Sequence[Cache]) -> tuple[Tensor, Tensor]:
        """Append [batch, rows, width]. Returns the last row's hidden state and its logits for code 0."""
        hidden = self.model(rows, caches)[:, -1]
        return hidden, self.codec_head(hidden)

    def predict(self, hidden: Tensor, first: Tensor, pick: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Complete frames [batch, 16] from code 0. `pick(k, logits)` chooses code k of each, for k from 1."""
        predictor, cache, codes = self.code_predictor, Cache(), [first]
        rows = torch.stack([hidden, self.model.codec_embedding(first)], 1)
        for head, table in zip(predictor.lm_head, predictor.model.codec_embedding, strict=True):
            last = predictor.model(predictor.small_to_mtp_projection(rows), [cache])[:, -1]
            codes.append(pick(len(codes), head(last)))
            rows = table(codes[-1])[:, None]
        return torch.stack(codes, 1)
