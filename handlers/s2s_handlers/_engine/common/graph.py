"""Builds an ONNX graph node by node."""

import os
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

FUSED = "com.microsoft"  # the domain of onnxruntime's own operators


class Graph:
    """Each method adds to `model`, and returns the name of its result.

    With `data`, a file beside the graph's own, the tensors are written there as they come. A graph may not
    pass 2 GB, and a large one would take several times its size to save.
    """

    def __init__(self, data: BinaryIO | None = None) -> None:
        self._data = data
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        empty = helper.make_graph([], "network", [], [])
        self.model = helper.make_model(empty, opset_imports=opsets, ir_version=10)

    def op(self, kind: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"{kind}{len(self.model.graph.node)}"]
        self.model.graph.node.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def integers(self, *values: int) -> str:
        return self.op("Constant", value_ints=values)

    def tensor(self, array: NDArray[Any]) -> str:
        name = f"tensor{len(self.model.graph.initializer)}"
        if not self._data:
            self.model.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        offset = self._data.seek(-self._data.tell() % 64, os.SEEK_CUR)
        length = self._data.write(array.tobytes())
        tensor = self.model.graph.initializer.add(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": Path(self._data.name).name, "offset": offset, "length": length}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return name
