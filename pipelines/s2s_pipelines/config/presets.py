"""The starting points that a config overlays."""

import re
from typing import Any

from s2s_pipelines.config.hardware import Hardware

PRESETS = ("cpu", "cpu-small", "cuda", "mac")
CPU_VOICE_NOTE = (
    "The cpu preset speaks with Piper, as Qwen3-TTS cannot keep up on a small CPU. "
    "--set tts.type=qwen3 overrides that."
)
# A preset's options that do not carry over to another model.
TUNED_TO_THE_MODEL = {"llm": ("quantization", "history"), "stt": ("english",)}
PIPER_STREAMS = 8  # the default limit on its speech requests: more would stutter on a small CPU
_QWEN3_TTS = "Qwen/Qwen3-TTS-12Hz-{}-CustomVoice"
_CPU_STT = {"type": "faster-whisper", "model": "openai/whisper-base", "device": "cpu"}
_ENGLISH_STT = "nvidia/parakeet-tdt-0.6b-v3"
_MIN_ENGLISH_STT_GB = 6.5  # of memory. It takes 0.8 GB more.
_MIN_WHISPER_SMALL_CORES = 8  # it is 3.5 times the work of base, and two threads often share a real core
# A short history, since two cores read only 35 to 50 tokens a second, and half is read again after a trim.
_CPU_LLM = {
    "type": "local",
    "model": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "quantization": "int4",
    "history": 400,
}
SMALL_LLM = {"type": "local", "model": "HuggingFaceTB/SmolLM2-360M-Instruct"}
_MIN_CPU_LLM_GB = 5.5  # of memory. The whole preset takes up to 3 GB, and the system needs some too.
_MIN_INT8_LLM_GB = 7.3  # of memory. It takes 0.8 GB more than int4, and gets half as many facts wrong.

# Each row: the free GPU memory needed (GiB), the STT, the LLM and the TTS. The weights of the first two
# leave the TTS 6 GiB (1.7B) or 4 GiB (0.6B), and over 1 GiB spare. None runs that stage on the CPU.
_CUDA_SIZES = [
    (18, "openai/whisper-large-v3-turbo", "Qwen/Qwen3-4B-Instruct-2507", "1.7B"),
    (13.5, "openai/whisper-large-v3-turbo", "Qwen/Qwen3-1.7B", "1.7B"),
    (10, "openai/whisper-small", "Qwen/Qwen3-1.7B", "0.6B"),
    (6.8, "openai/whisper-small", "Qwen/Qwen3-0.6B", "0.6B"),
    (0, None, None, "0.6B"),
]
_MIN_GPU_GB = 4.5
WAKE_TYPE = "microwakeword"  # of a `wake` section that names none
# These two types take the same options. The engine is far quicker, and transformers runs more kinds of model.
TORCH_TYPES = ("engine", "transformers")
_ENGINE_MODELS = re.compile(
    r"(openai/whisper-[\w.-]+|Qwen/Qwen3-[\d.]+B(-(Instruct|Thinking)-2507)?"
    r"|meta-llama/Llama-3\.\d-\d+B-Instruct|HuggingFaceTB/SmolLM2-[\d.]+[MB]-Instruct)(@.+)?"
)


def torch_type(model: object) -> str:
    """For a model that a config names in place of the preset's, without naming a type."""
    return "engine" if _ENGINE_MODELS.fullmatch(str(model)) else "transformers"


def choose(hardware: Hardware) -> tuple[str, str]:
    """The preset for this machine, and why."""
    if hardware.apple_silicon:
        return "mac", "this is an Apple silicon Mac"
    if not hardware.gpu:
        return _choose_cpu(hardware, "no NVIDIA GPU or Apple silicon was found")
    if hardware.gpu_problem:
        return _choose_cpu(hardware, hardware.gpu_problem)
    card = f"{hardware.gpu} has {hardware.gpu_memory_gb:.0f} GB"
    if hardware.gpu_memory_gb < _MIN_GPU_GB:
        return _choose_cpu(hardware, f"{card}, which is too little")
    # A GPU that is full right now is still chosen. An error at start is better than a change of voice.
    if hardware.gpu_taken_gb >= 1:
        card += f", and the models are sized to the {hardware.gpu_available_gb:.1f} GB that others leave"
    return "cuda", card


def _choose_cpu(hardware: Hardware, reason: str) -> tuple[str, str]:
    if shortage := _shortage(hardware):
        return "cpu-small", f"{reason}, and {shortage} is too little for the cpu preset"
    return "cpu", reason


def _shortage(hardware: Hardware) -> str | None:
    """What this machine has too little of for the larger CPU LLM."""
    if hardware.memory_gb < _MIN_CPU_LLM_GB:
        return f"{hardware.memory_gb:.1f} GB of memory"
    return "one core" if hardware.cores < 2 else None


def preset(name: str, hardware: Hardware) -> dict[str, Any]:
    if name == "cuda":
        memory = hardware.gpu_available_gb if hardware.gpu else float("inf")
        _, stt_model, llm_model, size = next(row for row in _CUDA_SIZES if memory >= row[0])
        stt = {"type": "engine", "model": stt_model, "device": "cuda"} if stt_model else _CPU_STT
        cpu_llm = SMALL_LLM if _shortage(hardware) else _CPU_LLM
        llm = {"type": "engine", "model": llm_model, "device": "cuda"} if llm_model else cpu_llm
        tts = {"type": "qwen3", "model": _QWEN3_TTS.format(size)}
        if not hardware.gpu or hardware.gpu_problem:  # else the TTS would silently choose the CPU
            tts["backend"] = "cuda"
    elif name == "mac":
        has_16_gb = hardware.memory_gb >= 15
        stt = {"type": "mlx", "model": "openai/whisper-small"}
        llm = {
            "type": "mlx",
            "model": f"mlx-community/Qwen3-{'4B-Instruct-2507' if has_16_gb else '1.7B'}-4bit",
        }
        tts = {"type": "qwen3", "model": _QWEN3_TTS.format("1.7B" if has_16_gb else "0.6B")}
    else:
        stt, llm, tts = _CPU_STT, _CPU_LLM if name == "cpu" else SMALL_LLM, {"type": "piper"}
        if name == "cpu" and hardware.cores >= _MIN_WHISPER_SMALL_CORES:
            stt = stt | {"model": "openai/whisper-small"}
        if name == "cpu" and hardware.memory_gb >= _MIN_ENGLISH_STT_GB:
            stt = stt | {"english": _ENGLISH_STT}
        if name == "cpu" and hardware.memory_gb >= _MIN_INT8_LLM_GB:
            llm = llm | {"quantization": "int8"}
    stages = {"vad": {"type": "silero"}, "turn": {"type": "smart-turn"}, "stt": stt, "llm": llm, "tts": tts}
    # On a GPU the reply is ready before the wait is over, so the wait is the latency.
    return stages | ({"conversation": {"min_wait": 0.28}} if name == "cuda" else {})
