"""The talker's, the predictor's and the codec's steps, each as a graph for every batch size."""

from collections.abc import Callable
from functools import partial

import torch

from s2s_handlers._engine.cuda.ops import Card
from s2s_handlers._engine.cuda.step import Step, batch_sizes

from ..backend import Limits
from ..messages import Samples
from ..network.config import FRAME_SECONDS
from ..network.prompt import Codes
from ..sequence import Row, Shares
from .codec import FastCodec
from .talker import FastTalker


class FastBackend:
    def __init__(self, card: Card, talker: FastTalker, codec: FastCodec, limits: Limits) -> None:
        self.config, self.limits = talker.config, limits
        self.card, self.talker, self.codec = card, talker, codec
        talker.allocate(limits)
        codec.allocate(limits)
        rows = batch_sizes(min(limits.batch_rows, limits.streams))
        prompts, frames = batch_sizes(limits.batch_rows, least=16), batch_sizes(limits.batch_frames)
        self.prefill = Step(card, partial(talker.talk, runs=True), prompts, talker.no_input, torch.int64)
        self.decode = Step(card, partial(talker.talk, runs=False), rows, talker.no_input, torch.int64)
        self.predictor = Step(card, talker.predict, rows, talker.no_settings, torch.float32)
        render = partial(codec.render, drawn=talker.codes)
        self.renderer = Step(card, render, frames, codec.no_frame, torch.int64)
        self.steps = self.renderer, self.prefill, self.decode, self.predictor

    def streams_in_time(self) -> int:
        """How many streams fill half of the card's time; the rest is for attention, prompts and the host."""
        steps = self.decode, self.predictor, self.renderer
        return max(1, int(FRAME_SECONDS / 2 / sum(it.seconds(it.sizes[-1]) / it.sizes[-1] for it in steps)))

    def open(self, row: Row) -> int:
        self.talker.open(row)  # nothing needs clearing: no kernel looks back past position 0
        return 0

    def talk(self, shares: Shares) -> None:
        inputs = self.talker.inputs(shares)
        step = self.prefill if len(inputs) > len(shares) else self.decode
        step.start(inputs)
        if all(row.delivered for row, _ in shares):
            step.wait()  # the device then idles briefly, but a new stream can get in before the predictor

    def predict(self, rows: list[Row]) -> Codes:
        return self.predictor(self.talker.settings(rows))

    def predict_ahead(self, row: Row) -> Callable[[], Codes]:
        self.predictor.start(self.talker.settings([row]))
        return partial(self.predictor.result, 1)

    def render(self, shares: Shares) -> Samples:
        return self.renderer(self.codec.frames(shares))
