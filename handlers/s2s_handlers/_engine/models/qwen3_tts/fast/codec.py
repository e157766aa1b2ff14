"""The exact incremental codec, over a batch of frames in which each stream's frames are adjacent.

Tensors are [frames, steps, channels], so every convolution is one matrix product. Each one applies the next
Snake activation and writes straight into the next one's input. That input starts with room for the earlier
steps, which `GPU.update_conv_state` fills.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from s2s_handlers._engine.cuda.ops import Dense
from s2s_handlers._engine.cuda.stack import FastStack, WeightConverter

from ..backend import MAX_CONTEXT, Limits
from ..network.config import CODEBOOK_SIZE, FRAME_CODES
from ..sequence import Batch

RING_ROWS = 128  # the KV ring buffer holds the attention window of 72, plus up to 56 frames of one batch


class Conv:
    """A causal convolution [outputs, inputs, taps], perhaps after a Snake, with each slot's last inputs."""

    def __init__(
        self,
        converter: WeightConverter,
        weight: Tensor,
        bias: Tensor,
        dilation: int = 1,
        stride: int = 1,
        snake: Any = None,
    ) -> None:
        self.channels, taps = weight.shape[1:]
        self.dense = converter.dense(weight.mT.flatten(1), bias, taps=taps, dilation=dilation)
        self.history, self.stride = (taps - 1) * dilation, stride
        self.snake = None
        if snake is not None:
            self.snake = converter.to_float32(torch.stack([snake.alpha.exp(), 1 / (snake.beta.exp() + 1e-9)]))
        self.state: Tensor

    @classmethod
    def plain(cls, converter: WeightConverter, module: Any, snake: Any = None) -> "Conv":
        return cls(converter, module.conv.weight, module.conv.bias, module.conv.dilation[0], snake=snake)

    @classmethod
    def transposed(cls, converter: WeightConverter, module: Any, snake: Any = None) -> "Conv":
        """Upsampling by s is a convolution to s times the channels, read as s steps."""
        stride = module.conv.stride[0]
        weight = module.conv.weight.unflatten(2, (-1, stride)).flip(2).permute(3, 1, 0, 2).flatten(0, 1)
        return cls(converter, weight, module.conv.bias.repeat(stride), stride=stride, snake=snake)

    def input(self, frames: int, steps: int) -> tuple[Tensor, Tensor]:
        """A new input buffer, and the view of it that leaves out the room for earlier steps."""
        x = self.dense.weight.new_empty(frames, self.history + steps, self.channels)
        return x, x[:, self.history :]


class ConvNeXt:
    def __init__(self, converter: WeightConverter, upsample: Any, block: Any) -> None:
        self.upsample = Conv.transposed(converter, upsample)
        # As a dense matrix, the depthwise weights can also subtract the mean, so LayerNorm becomes RMSNorm.
        depthwise, width = block.dwconv.conv, len(block.gamma)
        centre = torch.eye(width) - 1 / width
        self.depthwise_conv = Conv(
            converter, centre[:, :, None] * depthwise.weight[:, 0], centre @ depthwise.bias
        )
        norm = SimpleNamespace(weight=block.norm.weight, epsilon=block.norm.eps)
        bias = block.pwconv1.bias + block.pwconv1.weight @ block.norm.bias
        self.up = converter.dense(block.pwconv1.weight, bias, norm, activation="gelu")
        self.down = converter.dense(block.pwconv2.weight, block.pwconv2.bias, scale=block.gamma)


class FastCodec:
    def __init__(self, converter: WeightConverter, plain: Any) -> None:
        self._gpu, stack = converter.gpu, plain.pre_transformer
        # The transformer stays in float32: later layers amplify its rounding, and it is only 1% of the work.
        float32 = WeightConverter(converter.gpu, torch.float32)
        codebooks = [
            converter.to_float32(codebook(torch.arange(CODEBOOK_SIZE)))
            @ converter.to_float32(side.output_proj.weight[..., 0]).T
            for side in plain.quantizer.values()
            for codebook in side.codebooks
        ]
        self._table = torch.cat(codebooks)
        self._starts = torch.arange(FRAME_CODES, device=converter.gpu.device) * CODEBOOK_SIZE
        # Two consecutive linear layers are merged into one.
        first, project = plain.pre_conv.conv, stack.input_proj
        self._input_conv = Conv(
            float32, torch.einsum("om,mit->oit", project.weight, first.weight), project(first.bias)
        )
        self.stack = FastStack(float32, stack, MAX_CONTEXT)
        self._output_proj = float32.dense(stack.output_proj.weight, stack.output_proj.bias, stack.norm)
        self._blocks = [ConvNeXt(converter, *pair) for pair in plain.upsample]

        opening, *stages, snake, closing = plain.decoder
        self._chain = [(Conv.plain(converter, opening), "plain")]
        for stage in stages:
            activation, upsample, *units = stage.block
            self._chain.append((Conv.transposed(converter, upsample, activation), "start"))
            for unit in units:
                self._chain.append((Conv.plain(converter, unit.conv1, unit.act1), "plain"))
                self._chain.append((Conv.plain(converter, unit.conv2, unit.act2), "add"))
        self._chain.append((Conv.plain(converter, closing, snake), "plain"))
        for (conv, _), (after, _) in zip(self._chain, self._chain[1:], strict=False):
            assert after.snake is not None
            after.snake = after.snake.repeat(1, conv.stride)  # `conv` applies it, to its own outputs
        self._convs = [
            self._input_conv,
            *(block.depthwise_conv for block in self._blocks),
            *(conv for conv, _ in self._chain),
        ]

    @property
    def slot_bytes(self) -> int:
        tails = 2 * sum(it.history * it.channels * it.dense.weight.element_size() for it in self._convs)
        return tails + RING_ROWS * self.stack.row_bytes

    def allocate(self, limits: Limits) -> None:
        slots = limits.streams + 1  # padding writes to the extra slot
        self._kv_cache = self.stack.new_kv_cache(slots * RING_ROWS, RING_ROWS)
        for conv in self._convs:  # two rows for each slot, so that a step reads one and writes the other
            conv.state = conv.dense.weight.new_empty(2 * slots, conv.history, conv.channels)
        self._current = list(range(0, 2 * slots, 2))
        self.frame_padding = [limits.streams, 0, 0, 0, -1, *[-1] * FRAME_CODES]

    def frames(self, batch: Batch) -> NDArray[np.int64]:
        """A row per frame: the metadata for `GPU.update_conv_state`, and then the frame's codes."""
        rows = []
        for seq, count in batch:
            source = self._current[seq.slot]
            self._current[seq.slot] ^= 1
            for offset in range(count):
                at, target = seq.num_decoded + offset, source ^ 1 if offset == count - 1 else -1
                rows.append([seq.slot, at, offset, source, target, *seq.frames[at]])
        return np.array(rows, np.int64)

    def run_codec(self, metadata: Tensor, sampled: Tensor) -> Tensor:
        gpu, frames, steps = self._gpu, len(metadata), 1

        def convolve(conv: Conv, x: Tensor, out: Tensor | None, *rest: Tensor | None) -> None:
            if conv.history:
                gpu.update_conv_state(x, conv.state, metadata)
            gpu.matmul(x, conv.dense, out, *rest)

        def new(steps: int, dense: Dense) -> Tensor:
            return dense.weight.new_empty(frames, steps, len(dense.weight))

        x, body = self._input_conv.input(frames, steps)
        gpu.embed(self._table, self._starts, metadata[:, 5:], sampled, body)
        convolve(self._input_conv, x, hidden := new(steps, self._input_conv.dense))
        self.stack.advance(hidden[:, 0], metadata, self._kv_cache, multi_token=True)
        x, body = self._blocks[0].upsample.input(frames, steps)
        gpu.matmul(hidden, self._output_proj, body)

        for block in self._blocks:
            steps *= block.upsample.stride
            wide, skip = block.depthwise_conv.input(frames, steps)
            convolve(block.upsample, body, skip)
            convolve(block.depthwise_conv, wide, mixed := new(steps, block.depthwise_conv.dense))
            x, body = self._chain[0][0].input(frames, steps)
            gpu.matmul(gpu.linear(mixed, block.up), block.down, body, skip)

        trunk = None  # what the residual units of a stage add to
        for (conv, role), (after, _) in zip(self._chain, self._chain[1:], strict=False):
            trunk = new(steps, conv.dense) if role == "start" else trunk
            steps *= conv.stride
            following, body = after.input(frames, steps)
            out, residual = (
                trunk if role != "plain" else None,
                trunk if role == "add" else None,
            )
            convolve(conv, x, out, residual, after.snake, body)
            x = following
        samples = torch.empty(frames, steps, device=gpu.device)
        convolve(self._chain[-1][0], x, samples)
        return samples.clamp_(-1, 1)
