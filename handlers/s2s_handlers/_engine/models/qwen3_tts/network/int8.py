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
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from s2s_handlers._engine.common.transformer import Cache, Stack, rope_angles

from .talker import Talker

BLOCK = 128
CONTEXT = 32_768
FUSED = "com.microsoft"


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
        graph = _Graph()
        self._session = graph.session(["x"], [graph.linear("x", linear)], threads=1)  # too small for threads

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"x": x.contiguous().numpy()})[0])


class Int8Stack:
    """A replacement for `Stack.forward`."""

    def __init__(self, stack: Stack) -> None:
        self._config = config = stack.config
        angles = rope_angles(torch.arange(CONTEXT), config)
        self._rope = {"cos": angles.cos().numpy(), "sin": angles.sin().numpy()}
        self._pasts = [f"past{index}" for index in range(2 * config.layers)]
        graph, x, presents = _Graph(), "x", []
        layer: Any
        for index, layer in enumerate(stack.layers):
            attention, mlp, normed = layer.self_attn, layer.mlp, graph.norm(x, layer.input_layernorm)
            q = graph.norm_heads(graph.linear(normed, attention.q_proj), attention.q_norm)
            k = graph.norm_heads(graph.linear(normed, attention.k_proj), attention.k_norm)
            inputs = q, k, graph.linear(normed, attention.v_proj), *self._pasts[2 * index :][:2]
            presents += [f"keys{index}", f"values{index}"]
            attended = graph.op(
                "GroupQueryAttention",
                *(*inputs, "last", "length", "cos", "sin"),
                more=presents[-2:],
                domain=FUSED,
                num_heads=config.heads,
                kv_num_heads=config.kv_heads,
                do_rotary=1,
            )
            x = graph.op("Add", x, graph.linear(attended, attention.o_proj))
            normed = graph.norm(x, layer.post_attention_layernorm)
            gate = graph.op("QuickGelu", graph.linear(normed, mlp.gate_proj), domain=FUSED, alpha=1.0)  # SiLU
            wide = graph.op("Mul", gate, graph.linear(normed, mlp.up_proj))
            x = graph.op("Add", x, graph.linear(wide, mlp.down_proj))
        names = ["x", "last", "length", *self._rope, *self._pasts]
        self._session = graph.session(names, [graph.norm(x, stack.norm), *presents], torch.get_num_threads())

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


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self) -> None:
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        self._model = helper.make_model(
            helper.make_graph([], "int8", [], []), opset_imports=opsets, ir_version=10
        )
        self._graph = self._model.graph

    def op(self, kind: str, *inputs: str, more: Sequence[str] = (), **attributes: Any) -> str:
        name = f"{kind}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, inputs, [name, *more], **attributes))
        return name

    def constant(self, tensor: Tensor) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(tensor.numpy(), name))
        return name

    def linear(self, x: str, linear: nn.Linear) -> str:
        outputs, inputs = linear.weight.shape
        blocks = linear.weight.float().reshape(outputs, -1, size := math.gcd(inputs, BLOCK))
        scales = (blocks.abs().amax(-1) / 127).clamp(min=1e-30)
        codes = (blocks / scales[..., None]).round_().add_(128).to(torch.uint8)
        sizes: dict[str, Any] = {"N": outputs, "K": inputs, "bits": 8, "block_size": size}
        sizes["accuracy_level"] = 4  # multiply in int8
        x = self.op("MatMulNBits", x, self.constant(codes), self.constant(scales), domain=FUSED, **sizes)
        return x if linear.bias is None else self.op("Add", x, self.constant(linear.bias.float()))

    def norm(self, x: str, norm: Any) -> str:
        gain = self.constant(norm.weight.float())
        return self.op("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=norm.epsilon, stash_type=1)

    def norm_heads(self, x: str, norm: Any) -> str:
        heads = self.op("Reshape", x, self.constant(torch.tensor([0, 0, -1, len(norm.weight)])))
        return self.op("Reshape", self.norm(heads, norm), self.constant(torch.tensor([0, 0, -1])))

    def session(self, inputs: Sequence[str], outputs: Sequence[str], threads: int) -> Any:
        for names, values in [(inputs, self._graph.input), (outputs, self._graph.output)]:
            for name in names:
                kind = TensorProto.INT32 if name in ("last", "length") else TensorProto.FLOAT
                values.append(helper.make_tensor_value_info(name, kind, None))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
        with tempfile.TemporaryDirectory() as scratch:  # a session made from bytes keeps a copy of them
            (file := Path(scratch, "graph.onnx")).write_bytes(self._model.SerializeToString())
            del self._model, self._graph
            return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
