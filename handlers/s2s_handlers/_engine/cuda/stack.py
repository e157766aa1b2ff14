"""The transformer in five kernels a layer, and the folding of plain weights that allows it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from s2s_handlers._engine.common.config import StackConfig
from s2s_handlers._engine.common.transformer import rope_angles

from .ops import Card, Dense, Memory


@dataclass(frozen=True)
class Folder:
    """Moves plain weights to the card, and folds their neighbours in with float32 arithmetic."""

    card: Card
    dtype: torch.dtype

    def wide(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.card.device).float()

    def dense(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        norm: Any = None,
        scale: Tensor | None = None,
        **how: Any,
    ) -> Dense:
        """`norm` is an RMSNorm before the layer, and `scale` multiplies its outputs."""
        weight, bias = self.wide(weight), None if bias is None else self.wide(bias)
        if norm is not None:
            weight, how["epsilon"] = weight * self.wide(norm.weight), norm.epsilon
        if scale is not None:
            weight, bias = (
                weight * self.wide(scale)[:, None],
                None if bias is None else bias * self.wide(scale),
            )
        return Dense(weight.to(self.dtype).contiguous(), bias, **how)


class FastLayer:
    def __init__(self, folder: Folder, layer: Any) -> None:
        attention, mlp, device = layer.self_attn, layer.mlp, folder.card.device
        qkv = [it.weight.to(device) for it in (attention.q_proj, attention.k_proj, attention.v_proj)]
        gate_up = torch.stack([it.weight.to(device) for it in (mlp.gate_proj, mlp.up_proj)], 1).flatten(0, 1)
        scales = [getattr(it, "scale", None) for it in (layer.self_attn_layer_scale, layer.mlp_layer_scale)]
        self.qkv = folder.dense(torch.cat(qkv), norm=layer.input_layernorm)
        self.gains: Any = None, None
        if hasattr(attention.q_norm, "weight"):
            self.gains = folder.wide(attention.q_norm.weight), folder.wide(attention.k_norm.weight)
        self.mix = folder.dense(attention.o_proj.weight, scale=scales[0])
        self.up = folder.dense(gate_up, norm=layer.post_attention_layernorm, activation="swiglu")
        self.down = folder.dense(mlp.down_proj.weight, scale=scales[1])


class FastStack:
    """The last norm is left to whichever layer follows."""

    def __init__(self, folder: Folder, stack: Any, positions: int) -> None:
        self.config: StackConfig = stack.config
        self._card, self._dtype = folder.card, folder.dtype
        self._layers = [FastLayer(folder, layer) for layer in stack.layers]
        angles = rope_angles(torch.arange(positions), self.config)
        self._rope = folder.wide(torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1))

    @property
    def row_bytes(self) -> int:
        return self.config.layers * self.config.kv_heads * 2 * self.config.head_size * self._dtype.itemsize

    def memory(self, rows: int, span: int, pages: Tensor | None = None) -> Memory:
        shape = self.config.layers, rows, self.config.kv_heads, 2, self.config.head_size
        return Memory(torch.empty(shape, dtype=self._dtype, device=self._card.device), span, pages)

    def advance(self, x: Tensor, places: Tensor, memory: Memory, runs: bool) -> None:
        """Take the rows `x` through every layer, in place."""
        card = self._card
        for index, layer in enumerate(self._layers):
            qkv = card.linear(x, layer.qkv)
            mixed = card.attention(qkv, layer.gains, self._rope, places, memory, index, self.config, runs)
            card.matmul(mixed, layer.mix, x, residual=x)
            card.matmul(card.linear(x, layer.up), layer.down, x, residual=x)
