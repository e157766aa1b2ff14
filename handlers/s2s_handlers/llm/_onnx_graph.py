"""Writes a Llama, Qwen2 or Qwen3 checkpoint as an ONNX graph of onnxruntime's fused operators."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from s2s_handlers._engine.common.onnx_graph import DecoderGraph
from s2s_handlers._shared.progress import converting
from s2s_handlers._shared.weights import Weights

BLOCK = 64  # weights that share a scale; activations are quantized in the same blocks
DATA = "weights.bin"
_MATRICES_PER_LAYER = 7
_ROWS_AT_ONCE = 64  # to quantize; a whole vocabulary at once would take gigabytes


def write_decoder(config: dict[str, Any], weights: Weights, quantization: str, folder: Path) -> None:
    bits = {"int8": 8, "int4": 4}.get(quantization)
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    with (
        (folder / DATA).open("wb") as data,
        converting("the LLM", _MATRICES_PER_LAYER * layers + 1) as advance,
    ):
        epsilon = config.get("rms_norm_eps", 1e-6)
        graph = _GraphWithProgress(data, weights, bits, epsilon, advance)
        table = weights["model.embed_tokens.weight"].astype(np.float16 if bits else np.float32, copy=False)
        embeddings, vocabulary = graph.tensor(table), len(table)
        del table
        x = graph.op("Cast", graph.op("Gather", embeddings, "tokens"), to=TensorProto.FLOAT)
        x = graph.layers(x, "model.layers", layers, heads, kv_heads)
        x = graph.norm(graph.op("Gather", x, graph.integers(-1), axis=1), "model.norm")
        head = "model.embed_tokens" if config.get("tie_word_embeddings") else "lm_head"
        graph.op("Identity", graph.linear(x, head), outputs=["logits"])

    value, real = helper.make_tensor_value_info, TensorProto.FLOAT
    cache = [1, kv_heads, "context", head_size]
    inputs = [
        value("tokens", TensorProto.INT64, [1, "count"]),
        value("last", TensorProto.INT32, [1]),
        value("length", TensorProto.INT32, []),
        *(value(name, real, ["context", head_size // 2]) for name in ("cos", "sin")),
        *(value(f"past{index}", real, cache) for index in range(2 * layers)),
    ]
    outputs = [
        value("logits", real, [1, 1, vocabulary]),
        *(value(f"present{index}", real, cache) for index in range(2 * layers)),
    ]
    graph.model.graph.input.extend(inputs)
    graph.model.graph.output.extend(outputs)
    (folder / "decoder.onnx").write_bytes(graph.model.SerializeToString())


class _GraphWithProgress(DecoderGraph):
    def __init__(
        self,
        data: BinaryIO,
        weights: Weights,
        bits: int | None,
        epsilon: float,
        advance: Callable[[int], None],
    ) -> None:
        super().__init__(weights, partial(quantize, bits=bits) if bits else None, bits or 32, epsilon, data)
        self._advance = advance

    def linear(self, x: str, *names: str) -> str:
        result = super().linear(x, *names)
        self._advance(len(names))
        return result


def quantize(matrix: NDArray[np.float32], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    starts = range(0, len(matrix), _ROWS_AT_ONCE)
    codes, scales = zip(*(_round(matrix[row : row + _ROWS_AT_ONCE], bits) for row in starts), strict=True)
    return np.concatenate(codes), np.concatenate(scales)


def _round(matrix: NDArray[np.float32], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Round each block to `bits`, with its largest weight on the most negative code."""
    blocks = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % BLOCK))).reshape(len(matrix), -1, BLOCK)
    zero = 1 << (bits - 1)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / np.float32(-zero)
    codes = np.clip(np.rint(blocks / np.where(scales, scales, 1)) + zero, 0, 2 * zero - 1).astype(np.uint8)
    return codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0]
