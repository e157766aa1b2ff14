"""The exact incremental codec, over a batch of frames in which each stream's frames are adjacent.

Tensors are [frames, steps, channels], so every convolution is one matrix product. Each writes straight
into the next one's input, Snake included, behind a head that `Card.carry` fills with earlier steps.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from s2s_handlers._engine.cuda.ops import Dense
from s2s_handlers._engine.cuda.stack import FastStack, Folder

from ..backend import MAX_CONTEXT, Limits
from ..network.config import CODEBOOK_SIZE, FRAME_CODES
from ..sequence import Shares

RING_ROWS = 128  # the window of 72, and the frames of one batch


class Conv:
    """A causal convolution [outputs, inputs, taps], perhaps after a Snake, with each slot's last inputs."""

    def __init__(
        self,
        folder: Folder,
        weight: Tensor,
        bias: Tensor,
        dilation: int = 1,
        stride: int = 1,
        snake: Any = None,
    ) -> None:
        self.channels, taps = weight.shape[1:]
        self.dense = folder.dense(weight.mT.flatten(1), bias, taps=taps, dilation=dilation)
        self.reach, self.stride = (taps - 1) * dilation, stride
        self.snake = None
        if snake is not None:
            self.snake = folder.wide(torch.stack([snake.alpha.exp(), 1 / (snake.beta.exp() + 1e-9)]))
        self.state: Tensor

    @classmethod
    def plain(cls, folder: Folder, module: Any, snake: Any = None) -> "Conv":
        return cls(folder, module.conv.weight, module.conv.bias, module.conv.dilation[0], snake=snake)

    @classmethod
    def transposed(cls, folder: Folder, module: Any, snake: Any = None) -> "Conv":
        """Upsampling by s is a convolution to s times the channels, read as s steps."""
        stride = module.conv.stride[0]
        weight = module.conv.weight.unflatten(2, (-1, stride)).flip(2).permute(3, 1, 0, 2).flatten(0, 1)
        return cls(folder, weight, module.conv.bias.repeat(stride), stride=stride, snake=snake)

    def input(self, frames: int, steps: int) -> tuple[Tensor, Tensor]:
        """A new input, and the part of it behind the head."""
        x = self.dense.weight.new_empty(frames, self.reach + steps, self.channels)
        return x, x[:, self.reach :]


class ConvNeXt:
    def __init__(self, folder: Folder, upsample: Any, block: Any) -> None:
        self.upsample = Conv.transposed(folder, upsample)
        # Written out in full, the depthwise weights can also subtract the mean: LayerNorm is then RMSNorm.
        depthwise, width = block.dwconv.conv, len(block.gamma)
        centre = torch.eye(width) - 1 / width
        self.mix = Conv(folder, centre[:, :, None] * depthwise.weight[:, 0], centre @ depthwise.bias)
        norm = SimpleNamespace(weight=block.norm.weight, epsilon=block.norm.eps)
        bias = block.pwconv1.bias + block.pwconv1.weight @ block.norm.bias
        self.up = folder.dense(block.pwconv1.weight, bias, norm, activation="gelu")
        self.down = folder.dense(block.pwconv2.weight, block.pwconv2.bias, scale=block.gamma)


class FastCodec:
    def __init__(self, folder: Folder, plain: Any) -> None:
        self._card, stack = folder.card, plain.pre_transformer
        # All later layers amplify the transformer's rounding, and it is a hundredth of the work.
        exact = Folder(folder.card, torch.float32)
        books = [
            folder.wide(book(torch.arange(CODEBOOK_SIZE))) @ folder.wide(side.output_proj.weight[..., 0]).T
            for side in plain.quantizer.values()
            for book in side.codebooks
        ]
        self._table = torch.cat(books)
        self._starts = torch.arange(FRAME_CODES, device=folder.card.device) * CODEBOOK_SIZE
        # Two linear layers in a row are one.
        first, project = plain.pre_conv.conv, stack.input_proj
        self._enter = Conv(
            exact, torch.einsum("om,mit->oit", project.weight, first.weight), project(first.bias)
        )
        self.stack = FastStack(exact, stack, MAX_CONTEXT)
        self._leave = exact.dense(stack.output_proj.weight, stack.output_proj.bias, stack.norm)
        self._blocks = [ConvNeXt(folder, *pair) for pair in plain.upsample]

        opening, *stages, snake, closing = plain.decoder
        self._chain = [(Conv.plain(folder, opening), "plain")]
        for stage in stages:
            activation, upsample, *units = stage.block
            self._chain.append((Conv.transposed(folder, upsample, activation), "start"))
            for unit in units:
                self._chain.append((Conv.plain(folder, unit.conv1, unit.act1), "plain"))
                self._chain.append((Conv.plain(folder, unit.conv2, unit.act2), "add"))
        self._chain.append((Conv.plain(folder, closing, snake), "plain"))
        for (conv, _), (after, _) in zip(self._chain, self._chain[1:], strict=False):
            assert after.snake is not None
            after.snake = after.snake.repeat(1, conv.stride)  # `conv` applies it, to its own outputs
        self._convs = [
            self._enter,
            *(block.mix for block in self._blocks),
            *(conv for conv, _ in self._chain),
        ]

    @property
    def slot_bytes(self) -> int:
        tails = 2 * sum(it.reach * it.channels * it.dense.weight.element_size() for it in self._convs)
        return tails + RING_ROWS * self.stack.row_bytes

    def allocate(self, limits: Limits) -> None:
        slots = limits.streams + 1  # the last takes what padding writes
        self._memory = self.stack.memory(slots * RING_ROWS, RING_ROWS)
        for conv in self._convs:  # two rows for each slot, so that a step reads one and writes the other
            conv.state = conv.dense.weight.new_empty(2 * slots, conv.reach, conv.channels)
        self._current = list(range(0, 2 * slots, 2))
        self.no_frame = [limits.streams, 0, 0, 0, -1, *[-1] * FRAME_CODES]

    def frames(self, shares: Shares) -> NDArray[np.int64]:
        """For each frame, its place as `Card.carry` wants it, and its codes."""
        rows = []
        for row, count in shares:
            source = self._current[row.slot]
            self._current[row.slot] ^= 1
            for offset in range(count):
                at, target = row.rendered + offset, source ^ 1 if offset == count - 1 else -1
                rows.append([row.slot, at, offset, source, target, *row.frames[at]])
        return np.array(rows, np.int64)

    def render(self, places: Tensor, drawn: Tensor) -> Tensor:
        card, frames, steps = self._card, len(places), 1

        def convolve(conv: Conv, x: Tensor, out: Tensor | None, *rest: Tensor | None) -> None:
            if conv.reach:
                card.carry(x, conv.state, places)
            card.matmul(x, conv.dense, out, *rest)

        def new(steps: int, dense: Dense) -> Tensor:
            return dense.weight.new_empty(frames, steps, len(dense.weight))

        x, body = self._enter.input(frames, steps)
        card.embed(self._table, self._starts, places[:, 5:], drawn, body)
        convolve(self._enter, x, hidden := new(steps, self._enter.dense))
        self.stack.advance(hidden[:, 0], places, self._memory, runs=True)
        x, body = self._blocks[0].upsample.input(frames, steps)
        card.matmul(hidden, self._leave, body)

        for block in self._blocks:
            steps *= block.upsample.stride
            wide, skip = block.mix.input(frames, steps)
            convolve(block.upsample, body, skip)
            convolve(block.mix, wide, mixed := new(steps, block.mix.dense))
            x, body = self._chain[0][0].input(frames, steps)
            card.matmul(card.linear(mixed, block.up), block.down, body, skip)

        trunk = None  # what the residual units of a stage add to
        for (conv, role), (after, _) in zip(self._chain, self._chain[1:], strict=False):
            trunk = new(steps, conv.dense) if role == "start" else trunk
            steps *= conv.stride
            following, body = after.input(frames, steps)
            out, residual = trunk if role != "plain" else None, trunk if role == "add" else None
            convolve(conv, x, out, residual, after.snake, body)
            x = following
        samples = torch.empty(frames, steps, device=card.device)
        convolve(self._chain[-1][0], x, samples)
        return samples.clamp_(-1, 1)
