"""The talker and the code predictor, each as a function of one small table."""

from copy import deepcopy
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from s2s_handlers._engine.common.config import PAGE_ROWS
from s2s_handlers._engine.cuda.stack import FastStack, Folder

from ..backend import MAX_CONTEXT, Limits
from ..network.config import CODEBOOK_SIZE, FRAME_CODES
from ..network.sampling import MIN_FRAMES
from ..sequence import Row, Shares


class FastTalker:
    """One slot and one page beyond the limits take what padding rows write."""

    def __init__(self, folder: Folder, plain: Any, most_streams: int) -> None:
        self.config, self._card = plain.config, folder.card
        predictor, config, device = plain.code_predictor, plain.config, folder.card.device
        self.stack = FastStack(folder, plain.model, MAX_CONTEXT)
        self._predictor = FastStack(folder, predictor.model, FRAME_CODES)
        self._heads = [folder.dense(plain.codec_head.weight, norm=plain.model.norm)]
        self._heads += [folder.dense(head.weight, norm=predictor.model.norm) for head in predictor.lm_head]

        # Every input is a sum of rows of one table: projected text, each codebook, each slot's speaker.
        books = [it.weight for it in (plain.model.codec_embedding, *predictor.model.codec_embedding)]
        starts = [0, *accumulate([config.text_vocabulary, *map(len, books)])]
        self._starts, size = torch.tensor(starts, device=device), starts[-1] + most_streams
        self._table = torch.empty(size, config.talker.width, dtype=folder.dtype, device=device)
        text, *vectors, self._speakers = self._table.tensor_split(starts[1:])
        project = deepcopy(plain.text_projection).to(device)
        for rows, out in zip(plain.model.text_embedding.weight.split(4096), text.split(4096), strict=True):
            out.copy_(project(rows.to(out)))
        for book, out in zip(books, vectors, strict=True):
            out.copy_(book)

        narrow = predictor.small_to_mtp_projection
        if not hasattr(narrow, "weight"):  # 0.6B has none, but its hidden state still needs the last norm
            weight, bias = torch.eye(config.talker.width), None
        else:
            weight, bias = narrow.weight, narrow.bias
        self._narrow = folder.dense(weight, bias, norm=plain.model.norm)
        self._narrowed = [
            F.linear(book.float(), folder.wide(weight), self._narrow.bias).to(book.dtype) for book in vectors
        ]

    def allocate(self, limits: Limits) -> None:
        slots, rows, device = limits.streams + 1, limits.batch_rows, self._card.device
        pages = torch.zeros(slots, MAX_CONTEXT // PAGE_ROWS, dtype=torch.int64, device=device)
        self._memory = self.stack.memory((limits.pages + 1) * PAGE_ROWS, MAX_CONTEXT, pages)
        self._hidden = self._table.new_zeros(slots, self.config.talker.width)
        vocabulary = self.config.codec_vocabulary
        self._seen = torch.zeros(slots, triton.next_power_of_2(vocabulary), dtype=torch.int8, device=device)
        self.logits = torch.zeros(FRAME_CODES, rows, vocabulary, device=device)  # of the last prediction
        self.codes = torch.zeros(rows, FRAME_CODES, dtype=torch.int64, device=device)  # likewise

        self._scratch = self._predictor.memory(rows * FRAME_CODES, FRAME_CODES)
        places = torch.cartesian_prod(torch.arange(rows), torch.arange(FRAME_CODES)).view(rows, -1, 2)
        self._places = [places[:, :2].reshape(-1, 2), *places[:, 2:].unbind(1)]
        self._places = [it.contiguous().to(device) for it in self._places]

        self._spare = limits.streams
        self.no_input = [self._spare, 0, limits.pages, self._spare, *[-1] * (FRAME_CODES + 2)]
        self.no_settings = [self._spare, 0, 0, 1, 0, 0, 1, 0, 0, 1, *[0] * FRAME_CODES]

    def open(self, row: Row) -> None:
        if (speaker := row.request.prompt.speaker) is not None:
            self._speakers[row.slot] = torch.tensor(speaker)

    def inputs(self, shares: Shares) -> NDArray[np.int64]:
        """For each input: slot, position, page, the slot that keeps its hidden state, and 18 ids."""
        rows = []
        for row, count in shares:
            prompt, end = row.request.prompt, row.fed + count
            for at in range(row.fed, end):
                keeper = row.slot if at == end - 1 else self._spare
                speaker = row.slot if prompt.speaker is not None and at == prompt.speaker_row else -1
                rows.append([row.slot, at, row.pages[at // PAGE_ROWS], keeper, *row.inputs[at], speaker])
        return np.array(rows, np.int64)

    def talk(self, inputs: Tensor, runs: bool) -> None:
        assert self._memory.pages is not None
        self._memory.pages[inputs[:, 0], inputs[:, 1] // PAGE_ROWS] = inputs[:, 2]
        x = self._table.new_empty(len(inputs), self.config.talker.width)
        self._card.embed(self._table, self._starts, inputs[:, 4:], self.codes, x)
        self.stack.advance(x, inputs, self._memory, runs)
        self._hidden.index_copy_(0, inputs[:, 3], x)

    def settings(self, rows: list[Row]) -> NDArray[np.float32]:
        """As `Card.sample` wants them."""
        table = np.empty((len(rows), 10 + FRAME_CODES), np.float32)
        for row, line in zip(rows, table, strict=True):
            how = row.request.sampling
            line[:10] = (
                *(row.slot, row.made, row.may_end and row.made >= MIN_FRAMES, how.repetition_penalty),
                *(how.temperature, how.top_k, how.top_p),
                *(how.predictor_temperature, how.predictor_top_k, how.predictor_top_p),
            )
            row.chance.random(dtype=np.float32, out=line[10:])
        return table

    def predict(self, settings: Tensor) -> Tensor:
        card, rows, end = self._card, len(settings), self.config.ids.end
        hidden, logits = self._hidden[settings[:, 0].long()], self.logits[:, :rows]
        codes = self.codes[:rows]
        pair = hidden.new_empty(rows, 2, self.config.predictor.width)
        x = pair[:, 1]
        card.matmul(hidden, self._narrow, pair[:, 0])
        card.matmul(hidden, self._heads[0], logits[0])
        card.sample(logits[0], settings, self._seen, end, codes, 0, self._narrowed[0], x)
        for index, places in enumerate(self._places, 1):
            self._predictor.advance(
                pair.flatten(0, 1) if index == 1 else x, places, self._scratch, index == 1
            )
            scores = logits[index, :, :CODEBOOK_SIZE]
            card.matmul(x, self._heads[index], scores)
            card.sample(scores, settings, None, end, codes, index, self._narrowed[index], x)
        return codes
