"""A config whose STT, LLM and TTS have random weights, at the sizes of the models that it names."""

import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from s2s import Audio, Job, S2SError, Text
from s2s_handlers.tts.qwen3.handler import Qwen3TTS
from s2s_pipelines.bench.load_script import REPLY_SECONDS
from s2s_pipelines.bench.random_sizes import LLM_SIZES, TTS_SIZES, WHISPER_SIZES
from s2s_pipelines.config import Config, Stage

log = logging.getLogger(__name__)

_WRITERS = {  # for each stage: the function that writes a checkpoint, and its size for each model
    "stt": ("random_models.write_whisper", {name: name for name in WHISPER_SIZES}),
    "llm": ("random_models.write_llm", {name: name for name in LLM_SIZES}),
    "tts": ("random_qwen3.write_checkpoint", TTS_SIZES),
}
_WRITE = "import pkgutil, sys; pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:])"
_FRAMES_PER_SECOND, _SENTENCES = 12.5, 3


class FixedLengthQwen3TTS(Qwen3TTS):
    """Random weights never choose to stop, so each sentence lasts its share of the scripted reply."""

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text | Audio]:
        seconds = REPLY_SECONDS if job.settings.live_text else REPLY_SECONDS / _SENTENCES
        options = {"ignore_eos": True, "max_frames": round(seconds * _FRAMES_PER_SECOND)}
        job.settings = replace(job.settings, tts_options={**options, **job.settings.tts_options})
        return super().process(items, job)


def with_random_models(config: Config, folder: Path) -> Config:
    """Writes the checkpoints that `folder` lacks. A stage with no model or a local one is unchanged."""
    stages: dict[str, Stage] = {}
    missing: dict[Path, tuple[str, str]] = {}
    for name, (writer, sizes) in _WRITERS.items():
        stage: Stage = getattr(config, name)
        options = {**stage.defaults, **stage.options}
        model = str(options.get("model"))
        if "model" not in options or (model not in sizes and Path(model).is_dir()):
            continue
        if model not in sizes or (name == "tts" and stage.handler is not Qwen3TTS):
            raise S2SError(
                f"--random does not know the size of {name}.model ({model}). "
                f"Use --config cuda, or one of: {', '.join(sizes)}."
            )
        checkpoint = folder.absolute() / f"{name}-{Path(model).name}"
        if not checkpoint.is_dir():
            missing[checkpoint] = (writer, sizes[model])
        stages[name] = stage.model_copy(
            update={"options": options | {"model": str(checkpoint)}, "defaults": {}}
        )
    if "tts" in stages:
        handler = {"type": f"{__name__}:{FixedLengthQwen3TTS.__name__}", "handler": FixedLengthQwen3TTS}
        stages["tts"] = stages["tts"].model_copy(update=handler)
    if missing:
        _write(missing)
    return config.model_copy(update=stages)


def _write(checkpoints: dict[Path, tuple[str, str]]) -> None:
    """Each in a child process, so that neither its memory nor a CUDA context stays here."""
    log.info("Writing random weights: %s", ", ".join(path.name for path in checkpoints))
    started, children = time.monotonic(), {}
    try:
        for path, (writer, size) in checkpoints.items():
            command = [sys.executable, "-c", _WRITE, f"{__package__}.{writer}", f"{path}.unfinished", size]
            children[path] = subprocess.Popen(command)
        for path, child in children.items():
            if child.wait():
                raise S2SError(f"Could not write a random checkpoint to {path}.")
            Path(f"{path}.unfinished").rename(path)
    finally:
        for child in children.values():
            child.kill()
    log.info("Wrote them in %.1f s", time.monotonic() - started)
