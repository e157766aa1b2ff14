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

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.cuda.stack import FastStack, WeightConverter

from ..backend import MAX_CONTEXT, Limits
from ..network.config import CODEBOOK_SIZE, FRAME_CODES
from ..network.sampling import MIN_FRAMES
from ..sequence import Batch, SpeechSequence


class FastTalker:
    """It allocates one extra slot and one extra page, which padding rows write to."""

    def __init__(self, converter: WeightConverter, plain: Any, max_streams: int) -> None:
        self.config, self._gpu = plain.config, converter.gpu
        predictor, config, device = plain.code_predictor, plain.config, converter.gpu.device
        self.stack = FastStack(converter, plain.model, MAX_CONTEXT)
        self._predictor = FastStack(converter, predictor.model, FRAME_CODES)
        self._heads = [converter.dense(plain.codec_head.weight, norm=plain.model.norm)]
        self._heads += [converter.dense(head.weight, norm=predictor.model.norm) for head in predictor.lm_head]

        # Every input is a sum of rows of one table: projected text, each codebook, each slot's speaker.
        codebooks = [it.weight for it in (plain.model.codec_embedding, *predictor.model.codec_embedding)]
        starts = [0, *accumulate([config.text_vocabulary, *map(len, codebooks)])]
        self._starts, size = torch.tensor(starts, device=device), starts[-1] + max_streams
        self._table = torch.empty(size, config.talker.width, dtype=converter.dtype, device=device)
        text, *vectors, self._speakers = self._table.tensor_split(starts[1:])
        project = deepcopy(plain.text_projection).to(device)
        for rows, out in zip(plain.model.text_embedding.weight.split(4096), text.split(4096), strict=True):
            out.copy_(project(rows.to(out)))
        for codebook, out in zip(codebooks, vectors, strict=True):
            out.copy_(codebook)

        projection = predictor.small_to_mtp_projection
        if not hasattr(projection, "weight"):  # 0.6B has none, but its hidden state still needs the last norm
            weight, bias = torch.eye(config.talker.width), None
        else:
            weight, bias = projection.weight, projection.bias
        self._to_predictor = converter.dense(weight, bias, norm=plain.model.norm)
        self._predictor_embeddings = [
            F.linear(codebook.float(), converter.to_float32(weight), self._to_predictor.bias).to(
                codebook.dtype
            )
            for codebook in vectors
        ]

    def allocate(self, limits: Limits) -> None:
        slots, rows, device = limits.streams + 1, limits.batch_rows, self._gpu.device
        pages = torch.zeros(slots, MAX_CONTEXT // PAGE_SIZE, dtype=torch.int64, device=device)
        self._kv_cache = self.stack.new_kv_cache((limits.pages + 1) * PAGE_SIZE, MAX_CONTEXT, pages)
        self._hidden = self._table.new_zeros(slots, self.config.talker.width)
        vocabulary = self.config.codec_vocabulary
        self._seen = torch.zeros(slots, triton.next_power_of_2(vocabulary), dtype=torch.int8, device=device)
        self.logits = torch.zeros(FRAME_CODES, rows, vocabulary, device=device)  # of the last step
        self.codes = torch.zeros(rows, FRAME_CODES, dtype=torch.int64, device=device)  # likewise

        self._scratch = self._predictor.new_kv_cache(rows * FRAME_CODES, FRAME_CODES)
        metadata = torch.cartesian_prod(torch.arange(rows), torch.arange(FRAME_CODES)).view(rows, -1, 2)
        self._metadata = [metadata[:, :2].reshape(-1, 2), *metadata[:, 2:].unbind(1)]
        self._metadata = [it.contiguous().to(device) for it in self._metadata]

        self._padding_slot = limits.streams
        self.input_padding = [
            self._padding_slot,
            0,
            limits.pages,
            self._padding_slot,
            *[-1] * (FRAME_CODES + 2),
        ]
        self.settings_padding = [self._padding_slot, 0, 0, 1, 0, 0, 1, 0, 0, 1, *[0] * FRAME_CODES]

    def open(self, seq: SpeechSequence) -> None:
        if (speaker := seq.request.prompt.speaker) is not None:
            self._speakers[seq.slot] = torch.tensor(speaker)

    def inputs(self, batch: Batch) -> NDArray[np.int64]:
        """For each input: slot, position, page, the slot that keeps its hidden state, and 18 ids."""
        rows = []
        for seq, count in batch:
            prompt, end = seq.request.prompt, seq.num_computed + count
            for at in range(seq.num_computed, end):
                hidden_slot = seq.slot if at == end - 1 else self._padding_slot
                speaker = seq.slot if prompt.speaker is not None and at == prompt.speaker_row else -1
                rows.append([seq.slot, at, seq.pages[at // PAGE_SIZE], hidden_slot, *seq.inputs[at], speaker])
        return np.array(rows, np.int64)

    def run_talker(self, inputs: Tensor, multi_token: bool) -> None:
        assert self._kv_cache.page_table is not None
        self._kv_cache.page_table[inputs[:, 0], inputs[:, 1] // PAGE_SIZE] = inputs[:, 2]
        x = self._table.new_empty(len(inputs), self.config.talker.width)
        self._gpu.embed(self._table, self._starts, inputs[:, 4:], self.codes, x)
        self.stack.advance(x, inputs, self._kv_cache, multi_token)
        self._hidden.index_copy_(0, inputs[:, 3], x)

    def settings(self, sequences: list[SpeechSequence]) -> NDArray[np.float32]:
        """The `settings` table of `GPU.sample`."""
        table = np.empty((len(sequences), 10 + FRAME_CODES), np.float32)
        for seq, values in zip(sequences, table, strict=True):
            sampling = seq.request.sampling
            values[:10] = (
                *(
                    seq.slot,
                    seq.num_generated,
                    seq.may_end and seq.num_generated >= MIN_FRAMES,
                    sampling.repetition_penalty,
                ),
                *(sampling.temperature, sampling.top_k, sampling.top_p),
                *(sampling.predictor_temperature, sampling.predictor_top_k, sampling.predictor_top_p),
            )
            seq.rng.random(dtype=np.float32, out=values[10:])
        return table

    def run_code_predictor(self, settings: Tensor) -> Tensor:
        gpu, rows, end = self._gpu, len(settings), self.config.ids.end
        hidden, logits = self._hidden[settings[:, 0].long()], self.logits[:, :rows]
        codes = self.codes[:rows]
        pair = hidden.new_empty(rows, 2, self.config.predictor.width)
        x = pair[:, 1]
        gpu.matmul(hidden, self._to_predictor, pair[:, 0])
        gpu.matmul(hidden, self._heads[0], logits[0])
        gpu.sample(logits[0], settings, self._seen, end, codes, 0, self._predictor_embeddings[0], x)
        for index, metadata in enumerate(self._metadata, 1):
            self._predictor.advance(
                pair.flatten(0, 1) if index == 1 else x, metadata, self._scratch, index == 1
            )
            scores = logits[index, :, :CODEBOOK_SIZE]
            gpu.matmul(x, self._heads[index], scores)
            gpu.sample(scores, settings, None, end, codes, index, self._predictor_embeddings[index], x)
        return codes
