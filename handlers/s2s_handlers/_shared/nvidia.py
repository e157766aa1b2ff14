"""Finds the NVIDIA card by asking its driver, so that no process imports torch or starts CUDA to know."""

import os
import re
import runpy
from contextlib import suppress
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from typing import Any

GIB = 2**30
LOCKED_TORCH_CUDA = (13, 2)  # the build that the `torch` extra installs
WAY_OUT = "To run without the GPU, use --config cpu (in a file, `extends: cpu`)."
_LEAST_DRIVER = {11: 450, 12: 525, 13: 580}  # for each major version of CUDA


@dataclass(frozen=True)
class GPU:
    name: str
    capability: tuple[int, int]  # (7, 5) is Turing, and (8, 0) the first with bfloat16
    driver: str
    driver_cuda: int  # the newest major version of CUDA that the driver runs
    total_gb: float
    free_gb: float
    s2s_gb: float = 0.0  # held by other s2s processes


def find_gpu() -> GPU | None:
    """The card that CUDA would use, as it is now. torch may be unable to use it: see `why_unusable`."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return _describe(pynvml, device) if (device := _first_visible(pynvml)) else None
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # no driver, or no such card
        return None


def usable_gpu() -> GPU | None:
    """The card, if torch can run on it."""
    gpu = find_gpu()
    return gpu if gpu and not why_unusable(gpu) else None


def why_unusable(gpu: GPU | None) -> str | None:
    """Why the torch that is installed, or would be, cannot run on `gpu`. None if it can."""
    if gpu is None:
        return "no NVIDIA GPU with a working driver was found"
    if (cuda := torch_cuda()) is None:
        return f"the installed torch was built without CUDA, so it cannot use the {gpu.name}"
    build = f"torch for CUDA {cuda[0]}.{cuda[1]}"
    if cuda >= (12, 8) and gpu.capability < (7, 5):
        return f"the {gpu.name} is too old for {build}, which needs a GTX 16, an RTX 20 or later"
    if gpu.driver_cuda < cuda[0]:
        needed = f"{_LEAST_DRIVER[cuda[0]]} or later" if cuda[0] in _LEAST_DRIVER else "a newer one"
        return f"the {gpu.name} has driver {gpu.driver}, and {build} needs {needed}"
    return None


def torch_cuda() -> tuple[int, int] | None:
    """The CUDA version that torch was built for, or None for a build without CUDA."""
    spec = util.find_spec("torch")
    if not spec or not spec.origin:
        return LOCKED_TORCH_CUDA
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]
    if not version:
        return None
    major, minor, *_ = map(int, version.split("."))
    return major, minor


def advice() -> str:
    """The end of an error about a model that failed on the GPU: who holds the card, and the way out."""
    gpu = find_gpu()
    if problem := why_unusable(gpu):
        return f"The GPU cannot be used: {problem}. {WAY_OUT}"
    assert gpu
    rival = f", and another s2s holds {gpu.s2s_gb:.1f} GB" if gpu.s2s_gb else ""
    return f"The {gpu.name} has {gpu.free_gb:.1f} of its {gpu.total_gb:.0f} GB free{rival}. {WAY_OUT}"


def _first_visible(nvml: Any) -> Any:
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if wanted.startswith("MIG-"):
        return nvml.nvmlDeviceGetHandleByUUID(wanted)
    cards = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    if wanted.startswith("GPU-"):
        return next((card for card in cards if nvml.nvmlDeviceGetUUID(card).startswith(wanted)), None)
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # The driver numbers the cards by slot, but CUDA puts the fastest first: as a rule, the newest.
        cards.sort(key=nvml.nvmlDeviceGetCudaComputeCapability, reverse=True)
    if not wanted.isdecimal() or int(wanted) >= len(cards):
        return None
    with suppress(nvml.NVMLError):  # on a card that is split up (MIG), CUDA uses the first part
        return nvml.nvmlDeviceGetMigDeviceHandleByIndex(cards[int(wanted)], 0)
    return cards[int(wanted)]


def _describe(nvml: Any, device: Any) -> GPU:
    card = device
    with suppress(nvml.NVMLError):
        card = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device)
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(device)
        total, free = memory.total, memory.free
    except nvml.NVMLError_NotSupported:  # a card that shares the system's memory, as in a DGX Spark
        total, free = _system_memory()
    held = 0
    with suppress(nvml.NVMLError):
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(device)
        held = sum(process.usedGpuMemory or 0 for process in processes if _is_another_s2s(process.pid))
    return GPU(
        nvml.nvmlDeviceGetName(card),
        tuple(nvml.nvmlDeviceGetCudaComputeCapability(card)),
        nvml.nvmlSystemGetDriverVersion(),
        nvml.nvmlSystemGetCudaDriverVersion_v2() // 1000,
        total / GIB,
        free / GIB,
        held / GIB,
    )


def _system_memory() -> tuple[int, int]:
    """The total and the available bytes."""
    kilobytes = dict(re.findall(r"(\w+):\s+(\d+)", Path("/proc/meminfo").read_text()))
    return int(kilobytes["MemTotal"]) * 1024, int(kilobytes["MemAvailable"]) * 1024


def _is_another_s2s(pid: int) -> bool:
    try:
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:  # it has ended, or is outside this container
        return False
    return pid != os.getpid() and bool(re.search(rb"bin/s2s\0|\bs2s_(handlers|pipelines)\b", command))
