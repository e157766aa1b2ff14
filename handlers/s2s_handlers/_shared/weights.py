"""Reads a transformers checkpoint without torch."""

from pathlib import Path

import ml_dtypes  # noqa: F401  teaches numpy bfloat16
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from s2s import S2SError
from s2s_handlers._shared.hub import read_json


class Weights:
    """The tensors of one file or of many shards, each read as float32 when it is asked for."""

    def __init__(self, folder: Path) -> None:
        index = read_json(folder / "model.safetensors.index.json", optional=True)
        single = folder / "model.safetensors"
        shards = sorted({folder / name for name in index.get("weight_map", {}).values()})
        self.files = shards if shards and not single.exists() else [single]
        self._file_of: dict[str, Path] = {}
        for file in self.files:
            try:
                with safe_open(file, "numpy") as tensors:
                    self._file_of |= dict.fromkeys(tensors.keys(), file)
            except (OSError, SafetensorError) as error:
                raise S2SError(f"Cannot read the weights in {file}: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._file_of

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        if name not in self:
            raise S2SError(f"The checkpoint in {self.files[0].parent} has no tensor {name}.")
        with safe_open(self._file_of[name], "numpy") as tensors:
            return tensors.get_tensor(name).astype(np.float32, copy=False)
