"""A transformer that takes five kernels per layer, because norms and scales are folded into its weights."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from s2s_handlers._engine.common.config import StackConfig
from s2s_handlers._engine.common.transformer import rope_angles

from .ops import GPU, Dense, KVCache


@dataclass(frozen=True)
class WeightConverter:
    """Moves the plain network's weights to the GPU, and folds norms and scales into them in float32."""

    gpu: GPU
    dtype: torch.dtype

    def to_float32(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.gpu.device).float()

    def dense(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        norm: Any = None,
        scale: Tensor | None = None,
        **options: Any,
    ) -> Dense:
        """`norm` is an RMSNorm before the layer, and `scale` multiplies its outputs."""
        weight, bias = self.to_float32(weight), None if bias is None else self.to_float32(bias)
        if norm is not None:
            weight, options["epsilon"] = weight * self.to_float32(norm.weight), norm.epsilon
        if scale is not None:
            weight, bias = (
                weight * self.to_float32(scale)[:, None],
                None if bias is None else bias * self.to_float32(scale),
            )
        return Dense(weight.to(self.dtype).contiguous(), bias, **options)


class FastLayer:
    def __init__(self, converter: WeightConverter, layer: Any) -> None:
        attention, mlp, device = layer.self_attn, layer.mlp, converter.gpu.device
        qkv = [it.weight.to(device) for it in (attention.q_proj, attention.k_proj, attention.v_proj)]
        gate_up = torch.stack([it.weight.to(device) for it in (mlp.gate_proj, mlp.up_proj)], 1).flatten(0, 1)
        scales = [getattr(it, "scale", None) for it in (layer.self_attn_layer_scale, layer.mlp_layer_scale)]
        self.qkv = converter.dense(torch.cat(qkv), norm=layer.input_layernorm)
        self.norm_weights: Any = None, None
        if hasattr(attention.q_norm, "weight"):
            self.norm_weights = (
                converter.to_float32(attention.q_norm.weight),
                converter.to_float32(attention.k_norm.weight),
            )
        self.out_proj = converter.dense(attention.o_proj.weight, scale=scales[0])
        self.up = converter.dense(gate_up, norm=layer.post_attention_layernorm, activation="swiglu")
        self.down = converter.dense(mlp.down_proj.weight, scale=scales[1])


class FastStack:
    """The layers without the final norm, which is folded into whichever layer follows."""

    def __init__(self, converter: WeightConverter, stack: Any, positions: int) -> None:
        self.config: StackConfig = stack.config
        self._gpu, self._dtype = converter.gpu, converter.dtype
        self._layers = [FastLayer(converter, layer) for layer in stack.layers]
        angles = rope_angles(torch.arange(positions), self.config)
        self._rope = converter.to_float32(
            torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1)
        )

    @property
    def row_bytes(self) -> int:
        return self.config.layers * self.config.kv_heads * 2 * self.config.head_size * self._dtype.itemsize

    def new_kv_cache(self, rows: int, slot_size: int, page_table: Tensor | None = None) -> KVCache:
        shape = self.config.layers, rows, self.config.kv_heads, 2, self.config.head_size
        return KVCache(torch.empty(shape, dtype=self._dtype, device=self._gpu.device), slot_size, page_table)

    def advance(self, x: Tensor, metadata: Tensor, kv_cache: KVCache, multi_token: bool) -> None:
        """Run the rows `x` through every layer, in place."""
        gpu = self._gpu
        for index, layer in enumerate(self._layers):
            qkv = gpu.linear(x, layer.qkv)
            attended = gpu.attention(
                qkv, layer.norm_weights, self._rope, metadata, kv_cache, index, self.config, multi_token
            )
            gpu.matmul(attended, layer.out_proj, x, residual=x)
            gpu.matmul(gpu.linear(x, layer.up), layer.down, x, residual=x)
