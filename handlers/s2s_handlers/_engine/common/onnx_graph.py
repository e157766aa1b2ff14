"""Builds a transformer decoder from onnxruntime's fused operators. It does not import torch."""

from collections.abc import Callable
from typing import BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from s2s_handlers._engine.common.graph import FUSED, Graph

Floats = NDArray[np.float32]


class Weights(Protocol):
    """Tensors by the names that transformers gives them."""

    def __contains__(self, name: str) -> bool: ...

    def __getitem__(self, name: str) -> Floats: ...


class DecoderGraph(Graph):
    """`quantize` turns a matrix into codes of `bits` bits, shaped (rows, blocks, bytes), and a scale for each
    block. Without it, the weights stay float32.
    """

    def __init__(
        self,
        weights: Weights,
        quantize: Callable[[Floats], tuple[NDArray[np.uint8], Floats]] | None,
        bits: int = 8,
        epsilon: float = 1e-6,
        data: BinaryIO | None = None,
    ) -> None:
        super().__init__(data)
        self._weights, self._quantize, self._bits, self._epsilon = weights, quantize, bits, epsilon

    def layers(self, x: str, prefix: str, count: int, heads: int, kv_heads: int) -> str:
        """Layer `i` reads its keys from `past{2i}` and its values from `past{2i+1}`, and writes `present...`.

        The graph also needs the inputs `cos`, `sin`, `length` (of the context) and `last` (`length` - 1).
        """
        for layer in range(count):
            name = f"{prefix}.{layer}"
            normed = self.norm(x, f"{name}.input_layernorm")
            x = self.op("Add", x, self._attention(normed, f"{name}.self_attn", layer, heads, kv_heads))
            normed = self.norm(x, f"{name}.post_attention_layernorm")
            x = self.op("Add", x, self._mlp(normed, f"{name}.mlp"))
        return x

    def norm(self, x: str, name: str) -> str:
        gain = self.tensor(self._weights[f"{name}.weight"])
        return self.op("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=self._epsilon, stash_type=1)

    def linear(self, x: str, *names: str) -> str:
        """With several names, their results are joined, in one product."""
        matrix = np.concatenate([self._weights[f"{name}.weight"] for name in names])
        if self._quantize:
            codes, scales = self._quantize(matrix)
            x = self.op(
                "MatMulNBits",
                *(x, self.tensor(codes), self.tensor(scales)),
                domain=FUSED,
                N=matrix.shape[0],
                K=matrix.shape[1],
                bits=self._bits,
                block_size=codes.shape[-1] * 8 // self._bits,
                accuracy_level=4,  # multiply in int8
            )
        else:
            x = self.op("MatMul", x, self.tensor(matrix.T))
        if f"{names[0]}.bias" not in self._weights:
            return x
        bias = np.concatenate([self._weights[f"{name}.bias"] for name in names])
        return self.op("Add", x, self.tensor(bias))

    def _attention(self, x: str, name: str, layer: int, heads: int, kv_heads: int) -> str:
        if f"{name}.q_norm.weight" in self._weights:  # Qwen3
            q, k, v = (self.linear(x, f"{name}.{part}_proj") for part in "qkv")
            qkv = [self._norm_heads(q, f"{name}.q_norm"), self._norm_heads(k, f"{name}.k_norm"), v]
        else:
            qkv = [self.linear(x, *(f"{name}.{part}_proj" for part in "qkv")), "", ""]
        keys, values = 2 * layer, 2 * layer + 1
        attended = self.op(
            "GroupQueryAttention",
            *(*qkv, f"past{keys}", f"past{values}", "last", "length", "cos", "sin"),
            outputs=[name, f"present{keys}", f"present{values}"],
            domain=FUSED,
            num_heads=heads,
            kv_num_heads=kv_heads,
            do_rotary=1,
        )
        return self.linear(attended, f"{name}.o_proj")

    def _mlp(self, x: str, name: str) -> str:
        gate = self.op("QuickGelu", self.linear(x, f"{name}.gate_proj"), domain=FUSED, alpha=1.0)  # SiLU
        return self.linear(self.op("Mul", gate, self.linear(x, f"{name}.up_proj")), f"{name}.down_proj")

    def _norm_heads(self, x: str, name: str) -> str:
        head_size = len(self._weights[f"{name}.weight"])
        heads = self.op("Reshape", x, self.integers(0, 0, -1, head_size))
        return self.op("Reshape", self.norm(heads, name), self.integers(0, 0, -1))
