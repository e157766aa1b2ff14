"""The opt-in int8 mode for the CPU: the talker and the predictor as onnxruntime graphs.

A CPU spends most of a frame reading weights, so most of the gain comes from reading a quarter of the bytes,
and the rest from fused operators. Weights and activations get a scale for each block of 128, so that the
model's few huge activations only reduce the precision of their own block. The codec is not quantized.
"""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper
from torch import Tensor, nn

from s2s_handlers._engine.common.onnx_graph import DecoderGraph, Floats
from s2s_handlers._engine.common.transformer import Cache, Stack, rope_angles

from .talker import Talker

BLOCK = 128
CONTEXT = 32_768


def quantize(talker: Talker) -> None:
    """In place. What is left in torch becomes float32, so the talker may be loaded in bfloat16."""
    for stack in (talker.model, talker.code_predictor.model):
        stack.forward = Int8Stack(stack)  # type: ignore[method-assign]
        del stack.layers
    for parent in list(talker.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child))
    for parameter in talker.parameters():
        if parameter is not talker.model.text_embedding.weight:
            parameter.data = parameter.data.float()


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        graph = DecoderGraph(_Parameters(linear, "linear"), _quantize_matrix)
        output = graph.linear("x", "linear")
        self._session = _session(graph, ["x"], [output], threads=1)  # too small for threads

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"x": x.contiguous().numpy()})[0])


class Int8Stack:
    """A replacement for `Stack.forward`."""

    def __init__(self, stack: Stack) -> None:
        self._config = config = stack.config
        angles = rope_angles(torch.arange(CONTEXT), config)
        self._rope = {"cos": angles.cos().numpy(), "sin": angles.sin().numpy()}
        self._pasts = [f"past{index}" for index in range(2 * config.layers)]
        graph = DecoderGraph(_Parameters(stack, "stack"), _quantize_matrix, epsilon=config.epsilon)
        x = graph.layers("x", "stack.layers", config.layers, config.heads, config.kv_heads)
        inputs = ["x", "last", "length", *self._rope, *self._pasts]
        outputs = [graph.norm(x, "stack.norm"), *(f"present{index}" for index in range(2 * config.layers))]
        self._session = _session(graph, inputs, outputs, torch.get_num_threads())

    def __call__(self, x: Tensor, caches: Sequence[Cache]) -> Tensor:
        return torch.cat([self._run(*part) for part in zip(x.chunk(len(caches)), caches, strict=True)])

    def _run(self, x: Tensor, cache: Cache) -> Tensor:
        cache.length += x.shape[1]
        empty = np.zeros((len(x), self._config.kv_heads, 0, self._config.head_size), np.float32)
        pasts = [part.numpy() for pair in cache.layers.values() for part in pair] or [empty] * len(
            self._pasts
        )
        inputs = {
            "x": x.contiguous().numpy(),
            "last": np.full(len(x), cache.length - 1, np.int32),
            "length": np.array(cache.length, np.int32),
            **self._rope,
            **dict(zip(self._pasts, pasts, strict=True)),
        }
        hidden, *presents = map(torch.from_numpy, self._session.run(None, inputs))
        cache.layers = dict(enumerate(zip(presents[::2], presents[1::2], strict=True)))
        return hidden


class _Parameters:
    """A module's parameters, each converted to float32 only when it is asked for."""

    def __init__(self, module: nn.Module, prefix: str) -> None:
        self._parameters = dict(module.named_parameters(prefix))

    def __contains__(self, name: str) -> bool:
        return name in self._parameters

    def __getitem__(self, name: str) -> Floats:
        return self._parameters[name].float().numpy()


def _quantize_matrix(matrix: Floats) -> tuple[NDArray[np.uint8], Floats]:
    blocks = torch.from_numpy(matrix).reshape(len(matrix), -1, math.gcd(matrix.shape[1], BLOCK))
    scales = (blocks.abs().amax(-1) / 127).clamp(min=1e-30)
    return (blocks / scales[..., None]).round_().add_(128).to(torch.uint8).numpy(), scales.numpy()


def _session(graph: DecoderGraph, inputs: Sequence[str], outputs: Sequence[str], threads: int) -> Any:
    """Uses up `graph`, so that its weights are not in memory twice."""
    with tempfile.TemporaryDirectory() as scratch:  # a session made from bytes would keep them
        graph.model.graph.input.extend(map(_declare, inputs))
        graph.model.graph.output.extend(map(_declare, outputs))
        (file := Path(scratch, "graph.onnx")).write_bytes(graph.model.SerializeToString())
        del graph.model
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
        return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def _declare(name: str) -> Any:
    kind = TensorProto.INT32 if name in ("last", "length") else TensorProto.FLOAT
    return helper.make_tensor_value_info(name, kind, None)
