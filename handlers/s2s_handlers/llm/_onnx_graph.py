"""Writes a Llama, Qwen2 or Qwen3 checkpoint as an ONNX graph of onnxruntime's fused operators."""

import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from s2s_handlers._shared.weights import Weights

BLOCK = int(
    os.environ.get("BLK", 64)
)  # weights that share a scale; activations are quantized in the same blocks
FUSED = "com.microsoft"
DATA = "weights.bin"  # beside the graph, which may not pass 2 GB


def write_decoder(config: dict[str, Any], weights: Weights, quantization: str, folder: Path) -> None:
    with (folder / DATA).open("wb") as data:
        graph = _Decoder(config, weights, quantization, data).graph()
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    (folder / "decoder.onnx").write_bytes(model.SerializeToString())


class _Decoder:
    """Each method adds nodes, and returns the names of their results."""

    def __init__(self, config: dict[str, Any], weights: Weights, quantization: str, data: BinaryIO) -> None:
        self._config, self._weights, self._data = config, weights, data
        self._bits = {"int8": 8, "int4": 4}.get(quantization)
        self._heads = config["num_attention_heads"]
        self._kv_heads = config.get("num_key_value_heads") or self._heads
        self._head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        self._nodes: list[onnx.NodeProto] = []
        self._tensors: list[TensorProto] = []

    def graph(self) -> onnx.GraphProto:
        layers = self._config["num_hidden_layers"]
        table = self._weights["model.embed_tokens.weight"]
        stored = self._tensor(table.astype(np.float16) if self._bits else table)
        x = self._op("Cast", self._op("Gather", stored, "tokens"), to=TensorProto.FLOAT)
        for layer in range(layers):
            name = f"model.layers.{layer}"
            x = self._op("Add", x, self._attention(self._norm(x, f"{name}.input_layernorm"), layer))
            x = self._op(
                "Add", x, self._mlp(self._norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
            )
        x = self._norm(self._op("Gather", x, self._integers(-1), axis=1), "model.norm")
        head = "model.embed_tokens" if self._config.get("tie_word_embeddings") else "lm_head"
        self._nodes.append(helper.make_node("Identity", [self._linear(x, head)], ["logits"]))

        value, real = helper.make_tensor_value_info, TensorProto.FLOAT
        cache = [1, self._kv_heads, "context", self._head_size]
        inputs = [
            value("tokens", TensorProto.INT64, [1, "count"]),
            value("last", TensorProto.INT32, [1]),
            value("length", TensorProto.INT32, []),
            *(value(name, real, ["context", self._head_size // 2]) for name in ("cos", "sin")),
            *(value(f"past{index}", real, cache) for index in range(2 * layers)),
        ]
        outputs = [
            value("logits", real, [1, 1, len(table)]),
            *(value(f"present{index}", real, cache) for index in range(2 * layers)),
        ]
        return helper.make_graph(self._nodes, "decoder", inputs, outputs, self._tensors)

    def _attention(self, x: str, layer: int) -> str:
        name = f"model.layers.{layer}.self_attn"
        if f"{name}.q_norm.weight" in self._weights:  # Qwen3
            q, k, v = (self._linear(x, f"{name}.{part}_proj") for part in "qkv")
            qkv = [self._norm_heads(q, f"{name}.q_norm"), self._norm_heads(k, f"{name}.k_norm"), v]
        else:
            qkv = [self._linear(x, *(f"{name}.{part}_proj" for part in "qkv")), "", ""]
        keys, values = 2 * layer, 2 * layer + 1
        node = helper.make_node(
            "GroupQueryAttention",
            [*qkv, f"past{keys}", f"past{values}", "last", "length", "cos", "sin"],
            [name, f"present{keys}", f"present{values}"],
            domain=FUSED,
            num_heads=self._heads,
            kv_num_heads=self._kv_heads,
            do_rotary=1,
        )
        self._nodes.append(node)
        return self._linear(name, f"{name}.o_proj")

    def _mlp(self, x: str, name: str) -> str:
        gate = self._op("QuickGelu", self._linear(x, f"{name}.gate_proj"), domain=FUSED, alpha=1.0)  # SiLU
        return self._linear(self._op("Mul", gate, self._linear(x, f"{name}.up_proj")), f"{name}.down_proj")

    def _norm(self, x: str, name: str) -> str:
        gain, epsilon = self._tensor(self._weights[f"{name}.weight"]), self._config.get("rms_norm_eps", 1e-6)
        return self._op("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=epsilon, stash_type=1)

    def _norm_heads(self, x: str, name: str) -> str:
        heads = self._op("Reshape", x, self._integers(0, 0, -1, self._head_size))
        return self._op("Reshape", self._norm(heads, name), self._integers(0, 0, -1))

    def _linear(self, x: str, *names: str) -> str:
        matrix = np.concatenate([self._weights[f"{name}.weight"] for name in names])
        if self._bits:
            codes, scales = quantize(matrix, self._bits)
            stored = self._tensor(codes), self._tensor(scales)
            sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "bits": self._bits, "block_size": BLOCK}
            x = self._op("MatMulNBits", x, *stored, domain=FUSED, accuracy_level=4, **sizes)  # 4: int8 sums
        else:
            x = self._op("MatMul", x, self._tensor(matrix.T))
        if f"{names[0]}.bias" not in self._weights:
            return x
        return self._op("Add", x, self._tensor(np.concatenate([self._weights[f"{n}.bias"] for n in names])))

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(
            helper.make_node(kind, inputs, [name := f"{kind}{len(self._nodes)}"], **attributes)
        )
        return name

    def _integers(self, *values: int) -> str:
        return self._op("Constant", value_ints=values)

    def _tensor(self, array: NDArray[Any]) -> str:
        offset = self._data.seek(-self._data.tell() % 64, os.SEEK_CUR)
        tensor = TensorProto(
            name=f"tensor{len(self._tensors)}",
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        for key, value in {
            "location": DATA,
            "offset": offset,
            "length": self._data.write(array.tobytes()),
        }.items():
            tensor.external_data.add(key=key, value=str(value))
        self._tensors.append(tensor)
        return tensor.name


def quantize(matrix: NDArray[np.float32], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Round each block to `bits`, with its largest weight on the most negative code."""
    blocks = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % BLOCK))).reshape(len(matrix), -1, BLOCK)
    zero = 1 << (bits - 1)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / np.float32(-zero)
    codes = np.clip(np.rint(blocks / np.where(scales, scales, 1)) + zero, 0, 2 * zero - 1).astype(np.uint8)
    return codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0]
