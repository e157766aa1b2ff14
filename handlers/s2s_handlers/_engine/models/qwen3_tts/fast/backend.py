"""The talker's prefill and decode, the code predictor and the codec, as a CUDA graph per batch size."""

from collections.abc import Callable
from functools import partial

import torch

from s2s_handlers._engine.cuda.ops import GPU
from s2s_handlers._engine.cuda.step import GraphStep, batch_sizes

from ..backend import Limits
from ..messages import Samples
from ..network.config import FRAME_SECONDS
from ..network.prompt import Codes
from ..sequence import Batch, SpeechSequence
from .codec import FastCodec
from .talker import FastTalker


class FastBackend:
    def __init__(self, gpu: GPU, talker: FastTalker, codec: FastCodec, limits: Limits) -> None:
        self.config, self.limits = talker.config, limits
        self.gpu, self.talker, self.codec = gpu, talker, codec
        talker.allocate(limits)
        codec.allocate(limits)
        rows = batch_sizes(min(limits.batch_rows, limits.streams))
        prompts, frames = batch_sizes(limits.batch_rows, smallest=16), batch_sizes(limits.batch_frames)
        self.prefill = GraphStep(
            gpu, partial(talker.run_talker, multi_token=True), prompts, talker.input_padding, torch.int64
        )
        self.decode = GraphStep(
            gpu, partial(talker.run_talker, multi_token=False), rows, talker.input_padding, torch.int64
        )
        self.code_predictor = GraphStep(
            gpu, talker.run_code_predictor, rows, talker.settings_padding, torch.float32
        )
        run_codec = partial(codec.run_codec, sampled=talker.codes)
        self.codec_step = GraphStep(gpu, run_codec, frames, codec.frame_padding, torch.int64)
        self.steps = self.codec_step, self.prefill, self.decode, self.code_predictor

    def max_realtime_streams(self) -> int:
        """How many streams take half of the GPU's time. The rest is for attention, prefill and the host."""
        steps = self.decode, self.code_predictor, self.codec_step
        return max(1, int(FRAME_SECONDS / 2 / sum(it.seconds(it.sizes[-1]) / it.sizes[-1] for it in steps)))

    def open(self, seq: SpeechSequence) -> int:
        self.talker.open(seq)  # the slot needs no clearing, since no kernel reads before position 0
        return 0

    def run_talker(self, batch: Batch) -> None:
        inputs = self.talker.inputs(batch)
        step = self.prefill if len(inputs) > len(batch) else self.decode
        step.start(inputs)
        if all(seq.num_delivered for seq, _ in batch):
            # Waiting leaves the GPU idle briefly, but lets a new stream go before the code predictor.
            step.wait()

    def run_code_predictor(self, sequences: list[SpeechSequence]) -> Codes:
        return self.code_predictor(self.talker.settings(sequences))

    def start_code_predictor(self, seq: SpeechSequence) -> Callable[[], Codes]:
        self.code_predictor.start(self.talker.settings([seq]))
        return partial(self.code_predictor.result, 1)

    def run_codec(self, batch: Batch) -> Samples:
        return self.codec_step(self.codec.frames(batch))
