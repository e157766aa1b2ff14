"""Loads or starts the target of the speech benchmark, and measures its start-up time and memory."""

import asyncio
import json
import logging
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from s2s import S2SError
from s2s_handlers._shared.nvidia import find_gpu
from s2s_pipelines.bench.child_server import child_server
from s2s_pipelines.bench.tts import Benchmark, Plan
from s2s_pipelines.bench.tts_targets import InProcess, OverHttp, Refused
from s2s_pipelines.config import Config
from s2s_pipelines.loading.handlers import load_stage

log = logging.getLogger(__name__)

_READY_SECONDS = 900
_WRITE_CHECKPOINT = "import sys, s2s_pipelines.bench.random_qwen3 as r; r.write_checkpoint(*sys.argv[1:])"


def with_random_weights(config: Config, size: str, scratch: Path) -> Config:
    """The checkpoint is written by a child, so that neither its memory nor a CUDA context stays here."""
    log.info("Writing a %s checkpoint with random weights", size)
    folder = scratch / f"Qwen3-TTS-{size}"
    if subprocess.run([sys.executable, "-c", _WRITE_CHECKPOINT, folder, size]).returncode:
        raise S2SError(f"Could not write a random checkpoint to {folder}.")
    options = {**config.tts.options, "model": str(folder)}
    defaults = {name: value for name, value in config.tts.defaults.items() if name not in options}
    stage = config.tts.model_copy(update={"options": options, "defaults": defaults})
    return config.model_copy(update={"tts": stage})


def measure_remote(server: OverHttp, plan: Plan, random_weights: bool) -> dict[str, Any]:
    asyncio.run(_ready(server))
    return _measure(server, plan, random_weights, *asyncio.run(_served_model(server)))


def measure_local(config: Config, plan: Plan, random_weights: bool, serve: bool) -> dict[str, Any]:
    """In this process, or over HTTP against a server of its own."""
    (_, mb_before), started = _gpu_use(), time.monotonic()
    target: InProcess | OverHttp
    with ExitStack() as stack:
        if serve:
            child = stack.enter_context(child_server(config, "--tts-only"))
            target, pid = OverHttp(child.address, child.key), child.pid
            model = asyncio.run(_served_model(target))
        else:
            tts = stack.enter_context(closing(load_stage(config, "tts")))
            target, pid = InProcess(tts), os.getpid()
            model = Path(tts.model_name or config.tts.type).name, tts.random_weights
        ready_seconds = round(time.monotonic() - started, 2)
        result = _measure(target, plan, random_weights, *model)
        # PyTorch keeps what it has once used, so what is held at the end is the peak.
        gpu, mb_after = _gpu_use()
        gpu_mb = mb_after - mb_before
        return {
            **result,
            "hardware": f"{gpu}, " * (gpu_mb > 0) + f"{os.cpu_count()} {platform.machine()} cores",
            "ready_seconds": ready_seconds,
            "peak_memory_mb": _peak_kb(pid) // 1024 or None,
            "gpu_memory_mb": gpu_mb if gpu_mb > 0 else None,
        }


def _measure(
    target: InProcess | OverHttp, plan: Plan, told_random: bool, model: str, known_random: bool
) -> dict[str, Any]:
    random_weights = told_random or known_random
    parts = [model, "over HTTP" if isinstance(target, OverHttp) else "in process", plan.format]
    label = ", ".join(parts + ["random weights"] * random_weights)
    result = asyncio.run(Benchmark(target, plan, model, random_weights).run())
    return {"label": label, "random_weights": random_weights, **result}


async def _ready(server: OverHttp) -> None:
    deadline = time.monotonic() + _READY_SECONDS
    while time.monotonic() < deadline:
        try:
            await server.get("/ready")
            return
        except Refused as refused:
            if refused.status != 503:  # other servers need not have this route
                return
        except OSError as error:
            raise S2SError(f"Cannot reach the server: {str(error) or 'it does not answer'}.") from None
        await asyncio.sleep(0.1)
    raise S2SError(f"The server was not ready after {_READY_SECONDS} s.")


async def _served_model(server: OverHttp) -> tuple[str, bool]:
    """Its name, and whether the server says that its weights are random."""
    try:
        model = json.loads(await server.get("/v1/models"))["data"][0]
        return str(model["id"]), bool(model.get("random_weights"))
    except (Refused, OSError, ValueError, LookupError, TypeError):
        return "tts-1", False


def _gpu_use() -> tuple[str, int]:
    """The NVIDIA GPU's name, and the MB in use on it."""
    gpu = find_gpu()
    return (gpu.name, round((gpu.total_gb - gpu.free_gb) * 1024)) if gpu else ("", 0)


def _peak_kb(pid: int) -> int:
    """The peak resident memory of a process and its descendants; 0 where there is no /proc."""
    total = 0
    for file in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            status = dict(re.findall(r"^(\w+):\s+(\d+)", file.read_text(errors="replace"), re.MULTILINE))
            if status.get("Pid") == str(pid):
                total += int(status.get("VmHWM") or status.get("VmRSS", 0))
            elif status.get("PPid") == str(pid):
                total += _peak_kb(int(status["Pid"]))
    return total
