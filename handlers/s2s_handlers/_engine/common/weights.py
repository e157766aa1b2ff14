"""Loads a checkpoint as it is published, and refuses any tensor that is missing, extra or misshapen."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.overrides import TorchFunctionMode

from .config import CheckpointError

Device = torch.device | str
Shapes = Mapping[str, tuple[int, ...]]


class SkipWeightInit(TorchFunctionMode):
    """Skips the initialization of new layers, which on the meta device takes seconds to import a compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        fills = nn.init.uniform_, nn.init.kaiming_uniform_, nn.init.normal_
        return None if func in fills else func(*args, **(kwargs or {}))


def load_weights(
    network: nn.Module, folder: Path, device: Device, dtype: torch.dtype, unused: Collection[str] = ()
) -> None:
    """Fill a network on the meta device from `model*.safetensors`. The files may also hold `unused`."""
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(it, "pt")) for it in folder.glob("model*.safetensors")]
            stored = {name: file for file in files for name in file.keys() if name not in unused}  # noqa: SIM118
            found = {name: tuple(file.get_slice(name).get_shape()) for name, file in stored.items()}
            check_shapes(folder, found, {name: tuple(it.shape) for name, it in network.state_dict().items()})
            weights = {name: file.get_tensor(name).to(device, dtype) for name, file in stored.items()}
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"Cannot read the weights in {folder}: {error}") from error
    network.requires_grad_(False).eval().load_state_dict(weights, assign=True)


def check_shapes(path: Path, found: Shapes, expected: Shapes) -> None:
    problems = [f"{name} is missing" for name in expected if name not in found]
    for name, shape in found.items():
        if name not in expected:
            problems.append(f"{name} is not part of the model")
        elif shape != expected[name]:
            problems.append(f"{name} has shape {shape}, not {expected[name]}")
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise CheckpointError(f"{path} does not match its config: {'; '.join(problems[:3])}{more}")
