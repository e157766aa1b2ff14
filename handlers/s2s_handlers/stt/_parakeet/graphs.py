"""Writes a Parakeet TDT checkpoint as three ONNX graphs, whose matrices are int8."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from s2s_handlers._engine.common.graph import FUSED, Graph
from s2s_handlers._shared.progress import converting
from s2s_handlers._shared.weights import Weights

Floats = NDArray[np.float32]

_LARGEST_CODE = 63  # without VNNI, x86 adds two products in 16 bits, which 127 would overflow


def write_graphs(config: dict[str, Any], weights: Weights, max_frames: int, folder: Path) -> None:
    sizes = config["encoder_config"]
    with (
        (folder / "weights.bin").open("wb") as data,
        converting("the STT", sizes["num_hidden_layers"]) as advance,
    ):
        graph = _Encoder(weights, data, sizes["hidden_size"], sizes["num_attention_heads"], max_frames)
        x = graph.subsample("mels")
        for layer in range(sizes["num_hidden_layers"]):
            x = graph.layer(x, f"encoder.layers.{layer}")
            advance(1)
        graph.save(folder / "encoder.onnx", ["mels", "distances"], [graph.linear(x, "encoder_projector")])
        _write_predictor(_Network(weights, data), config["num_decoder_layers"], folder / "predictor.onnx")
        _write_joint(_Network(weights, data), config["vocab_size"], folder / "joint.onnx")


class _Network(Graph):
    def __init__(self, weights: Weights, data: BinaryIO) -> None:
        super().__init__(data)
        self.weights = weights

    def linear(self, x: str, name: str) -> str:
        parts = [f"{name}.weight", f"{name}.bias"]
        return self.product(x, *(self.weights[part] for part in parts if part in self.weights))

    def product(self, x: str, matrix: Floats, bias: Floats | None = None) -> str:
        """Each row of `x` is scaled by itself, since one loud frame would leave the others few levels."""
        matrix = matrix.reshape(len(matrix), -1)
        scales = np.abs(matrix).max(1).clip(1e-12) / _LARGEST_CODE
        codes = np.rint(matrix / scales[:, None]).astype(np.int8).T
        largest = self.op("ReduceMax", self.op("Abs", x), self.integers(-1))
        largest = self.op("Add", largest, self.op("Constant", value_float=1e-12))
        x = self.op("Div", x, largest)
        x = self.op("DynamicQuantizeMatMul", x, self.tensor(codes), self.tensor(scales), domain=FUSED)
        x = self.op("Mul", x, largest)
        return x if bias is None else self.op("Add", x, self.tensor(bias))

    def split(self, x: str, count: int, axis: int = -1) -> list[str]:
        parts = [f"{x}.{index}" for index in range(count)]
        self.op("Split", x, outputs=parts, axis=axis, num_outputs=count)
        return parts

    def save(self, file: Path, inputs: list[str], outputs: list[str]) -> None:
        for names, values in ((inputs, self.model.graph.input), (outputs, self.model.graph.output)):
            for name in names:
                kind = TensorProto.INT64 if name in ("distances", "tokens") else TensorProto.FLOAT
                values.append(helper.make_tensor_value_info(name, kind, None))
        file.write_bytes(self.model.SerializeToString())


class _Encoder(_Network):
    """From `mels`, shaped (1, 1, time, bands), to one row for each 80 ms."""

    def __init__(self, weights: Weights, data: BinaryIO, width: int, heads: int, max_frames: int) -> None:
        super().__init__(weights, data)
        self._heads, self._head_size = heads, width // heads
        # Attention goes by how far apart two frames are. The input `distances` indexes these.
        angles = np.outer(np.arange(1 - max_frames, max_frames), 1e4 ** -(np.arange(0, width, 2) / width))
        self._waves = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, width).astype(np.float32)

    def subsample(self, x: str) -> str:
        def convolve(x: str, layer: int, stride: int) -> str:
            kernel, bias = (
                self.weights[f"encoder.subsampling.layers.{layer}.{it}"] for it in ("weight", "bias")
            )
            options: dict[str, Any] = {
                "strides": [stride] * 2,
                "pads": [kernel.shape[-1] // 2] * 4,
                "group": len(kernel) if layer and stride > 1 else 1,
            }
            return self.op("Conv", x, self.tensor(kernel), self.tensor(bias), **options)

        x = self.op("Relu", convolve(x, 0, stride=2))
        for layer in (2, 5):
            x = self.op("Relu", convolve(convolve(x, layer, stride=2), layer + 1, stride=1))
        x = self.op("Flatten", self.op("Transpose", x, perm=[0, 2, 1, 3]), axis=2)
        return self.linear(x, "encoder.subsampling.linear")

    def layer(self, x: str, name: str) -> str:
        for norm, block, step in (
            ("feed_forward1", "feed_forward1", self._feed_forward),
            ("self_att", "self_attn", self._attention),
            ("conv", "conv", self._convolution),
            ("feed_forward2", "feed_forward2", self._feed_forward),
        ):
            x = self.op("Add", x, step(self._norm(x, f"{name}.norm_{norm}"), f"{name}.{block}"))
        return self._norm(x, f"{name}.norm_out")

    def _norm(self, x: str, name: str) -> str:
        gain, bias = (self.tensor(self.weights[f"{name}.{part}"]) for part in ("weight", "bias"))
        return self.op("LayerNormalization", x, gain, bias)

    def _silu(self, x: str) -> str:
        return self.op("QuickGelu", x, domain=FUSED, alpha=1.0)

    def _feed_forward(self, x: str, name: str) -> str:
        x = self._silu(self.linear(x, f"{name}.linear1"))
        return self.product(
            x, self.weights[f"{name}.linear2.weight"] / np.float32(2)
        )  # a layer has two half steps

    def _attention(self, x: str, name: str) -> str:
        heads, size, scale = self._heads, self._head_size, self._head_size**-0.5
        q, k, v = (self.weights[f"{name}.{part}_proj.weight"] for part in "qkv")
        x = self.product(x, np.concatenate([q * scale, k, v]))
        x = self.op("Transpose", self.op("Reshape", x, self.integers(-1, 3 * heads, size)), perm=[1, 0, 2])
        queries, keys, values = self.split(x, 3, axis=0)
        for_content, for_place = (
            self.op("Add", queries, self.tensor(self.weights[f"{name}.bias_{part}"][:, None] * scale))
            for part in "uv"
        )
        places = self._waves @ self.weights[f"{name}.relative_k_proj.weight"].T
        by_head = self.tensor(places.reshape(-1, heads, size).transpose(1, 2, 0))
        by_place = self.op("GatherElements", self.op("MatMul", for_place, by_head), "distances", axis=2)
        by_content = self.op("FusedMatMul", for_content, keys, domain=FUSED, transB=1)
        x = self.op("MatMul", self.op("Softmax", self.op("Add", by_content, by_place)), values)
        return self.linear(self.op("Flatten", self.op("Transpose", x, perm=[1, 0, 2])), f"{name}.o_proj")

    def _convolution(self, x: str, name: str) -> str:
        mean, variance, gain, bias = (
            self.weights[f"{name}.norm.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        gain = gain / np.sqrt(variance + 1e-5)  # the batch norm is folded into the kernel
        kernel = self.weights[f"{name}.depthwise_conv.weight"] * gain[:, None, None]
        x, gate = self.split(self.linear(x, f"{name}.pointwise_conv1"), 2)
        x = self.op("Transpose", self.op("Mul", x, self.op("Sigmoid", gate)))
        x = self.op("Unsqueeze", x, self.integers(0, 2))  # as an image, which has the quicker kernel
        x = self.op(
            "Conv",
            *(x, self.tensor(kernel[:, :, None]), self.tensor(bias - mean * gain)),
            group=len(kernel),
            pads=[0, kernel.shape[-1] // 2] * 2,
        )
        x = self.op("Transpose", self.op("Squeeze", x, self.integers(0, 2)))
        return self.linear(self._silu(x), f"{name}.pointwise_conv2")


def _write_predictor(graph: _Network, layers: int, file: Path) -> None:
    """An LSTM over the tokens so far. A row of `states` is each layer's output and cell, end to end."""
    x = graph.op("Gather", graph.tensor(graph.weights["decoder.embedding.weight"]), "tokens")
    before, after = graph.split("states", 2 * layers), []
    for layer in range(layers):
        matrices, biases = (
            [graph.weights[f"decoder.lstm.{kind}_{part}_l{layer}"] for part in ("ih", "hh")]
            for kind in ("weight", "bias")
        )
        gates = map(graph.product, (x, before[2 * layer]), matrices, biases)
        admit, keep, new, show = graph.split(graph.op("Add", *gates), 4)
        kept = graph.op("Mul", graph.op("Sigmoid", keep), before[2 * layer + 1])
        cell = graph.op("Add", kept, graph.op("Mul", graph.op("Sigmoid", admit), graph.op("Tanh", new)))
        x = graph.op("Mul", graph.op("Sigmoid", show), graph.op("Tanh", cell))
        after += [x, cell]
    outputs = [graph.linear(x, "decoder.decoder_projector"), graph.op("Concat", *after, axis=1)]
    graph.save(file, ["tokens", "states"], outputs)


def _write_joint(graph: _Network, vocabulary: int, file: Path) -> None:
    """The log probabilities of the next token, and of how many frames it lasts."""
    logits = graph.linear(graph.op("Relu", graph.op("Add", "frame", "predictions")), "joint.head")
    durations = len(graph.weights["joint.head.bias"]) - vocabulary
    graph.op("Split", logits, graph.integers(vocabulary, durations), outputs=["token", "duration"], axis=1)
    graph.save(file, ["frame", "predictions"], [graph.op("LogSoftmax", it) for it in ("token", "duration")])
