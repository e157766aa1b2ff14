"""Triton chooses between compiling and interpreting when it is imported, so these get a process each."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.mark.parametrize(
    "name", ["engine/kernel_cases.py", "qwen3/engine/kernel_cases.py", "engine/compiler_cases.py"]
)
def test_the_cuda_path(name, need):
    need(importlib.util.find_spec("triton"), "Triton")
    interpret = name.endswith("kernel_cases.py") and not torch.cuda.is_available()
    command = [sys.executable, "-m", "pytest", "-q", "--timeout=0", str(Path(__file__).parents[1] / name)]
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
