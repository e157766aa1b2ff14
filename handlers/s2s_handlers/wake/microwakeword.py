"""microWakeWord: the small streaming models that ESPHome's voice satellites run."""

import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from s2s import Audio, Handler, Job, SettingError, WakeWord
from s2s.audio import to_pcm16
from s2s_handlers._shared.hub import read_json

_PIECE = 16_000  # samples that are passed on at once, at most; each piece wakes the VAD's thread
_SPAN = 1600  # samples, within which a wake word is marked at its place
_FEATURES_PER_STEP = 40
_REST_SECONDS = 0.5  # the score stays high for a moment, and must then be low for this long to count again
_TRIAL = f"""
import sys, pymicro_wakeword as library
model = library.MicroWakeWord.from_builtin(library.Model.ALEXA)
model.model_path = sys.argv[1].encode()
model.reset()
sizes = [model.lib.TfLiteTensorByteSize(tensor) for tensor in (model.input_tensor, model.output_tensor)]
sys.exit(sizes != [{_FEATURES_PER_STEP} * model.stride, 1])
"""


class _Scoring(BaseModel):
    probability_cutoff: float = Field(gt=0, lt=1)
    sliding_window_size: int = Field(ge=1, le=1000)
    feature_step_size: Literal[10]  # ms; the library makes no other features


class _Manifest(BaseModel):
    """The JSON file that comes with a model."""

    version: Literal[2]
    wake_word: str = Field(pattern=r"\w")
    model: Path
    micro: _Scoring


class MicroWakeWord(Handler[Audio, Audio | WakeWord]):
    def __init__(
        self,
        model: str | Annotated[list[str], Field(min_length=1, max_length=16)] = "hey_jarvis",
        threshold: Annotated[float, Field(gt=0, lt=1)] | None = None,
    ) -> None:
        import pymicro_wakeword as library

        self._library, self._threshold = library, threshold
        self._runtime = library.MicroWakeWord.from_builtin(library.Model.ALEXA).libtensorflowlite_c_path
        self._manifests = [_find(name) for name in ([model] if isinstance(model, str) else model)]
        self.wake_words = [manifest.wake_word for manifest in self._manifests]

    def process(self, items: Iterator[Audio], job: Job) -> Iterator[Audio | WakeWord]:
        with ExitStack() as opened:
            # A model keeps its memory of the sound inside itself, so each call loads its own: about 60 kB.
            scorers = [_Scorer(opened.enter_context(closing(self._open(it)))) for it in self._manifests]
            frontend = self._library.MicroWakeWordFeatures()
            resting = 0.0
            for audio in _in_pieces(items):
                pcm, passed_on = to_pcm16(np.nan_to_num(audio.samples)), 0
                for start in range(0, len(audio.samples), _SPAN):
                    end = min(start + _SPAN, len(audio.samples))
                    features = list(frontend.process_streaming(pcm[2 * start : 2 * end]))
                    verdicts = [scorer.hears_word(features) for scorer in scorers]
                    if any(verdicts) and resting <= 0:
                        yield Audio(audio.samples[passed_on:end], audio.rate)
                        yield WakeWord()
                        passed_on = end
                    resting = _REST_SECONDS if any(verdicts) else resting - (end - start) / audio.rate
                if passed_on < len(audio.samples):
                    yield Audio(audio.samples[passed_on:], audio.rate)

    def _open(self, manifest: _Manifest) -> Any:
        return self._library.MicroWakeWord(
            manifest.wake_word,
            wake_word=manifest.wake_word,
            tflite_model=manifest.model,
            probability_cutoff=self._threshold or manifest.micro.probability_cutoff,
            sliding_window_size=manifest.micro.sliding_window_size,
            trained_languages=[],
            libtensorflowlite_c_path=self._runtime,
        )

    @classmethod
    def extras(cls, options: Mapping[str, Any]) -> Sequence[str]:
        return ("wake",)


class _Scorer:
    """Runs one of the library's models. The library's own loop costs several times what the model does."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._unscored = b""  # features, as the model takes them
        self._output = np.zeros(1, model.output_dtype)
        self._scores: deque[float] = deque(maxlen=model.sliding_window_size)

    def hears_word(self, features: list[np.ndarray]) -> bool:
        model, runtime, output = self._model, self._model.lib, self._output.ctypes.data
        quantized = np.rint(np.array(features) / model.input_scale + model.input_zero_point)
        self._unscored += quantized.astype(model.input_dtype).tobytes()
        size, window, heard = model.stride * _FEATURES_PER_STEP, model.sliding_window_size, False
        while len(self._unscored) >= size:
            runtime.TfLiteTensorCopyFromBuffer(model.input_tensor, self._unscored, size)
            runtime.TfLiteInterpreterInvoke(model.interpreter)
            runtime.TfLiteTensorCopyToBuffer(model.output_tensor, output, 1)
            self._unscored = self._unscored[size:]
            self._scores.append((self._output.item() - model.output_zero_point) * model.output_scale)
            heard |= len(self._scores) == window and sum(self._scores) / window > model.probability_cutoff
        return heard


def _in_pieces(items: Iterator[Audio]) -> Iterator[Audio]:
    for audio in items:
        for start in range(0, len(audio.samples), _PIECE):
            yield Audio(audio.samples[start : start + _PIECE], audio.rate)


def _find(name: str) -> _Manifest:
    folder = Path(str(distribution("pymicro-wakeword").locate_file("pymicro_wakeword/models")))
    built_in = {file.stem: file for file in folder.glob("*.json")}
    if file := built_in.get("_".join(name.lower().split())):
        return _read(file)
    if not name.endswith((".json", ".tflite")):
        raise SettingError(
            "model",
            f"there is no model {name!r}. Choose from {', '.join(sorted(built_in))}, or name a model's "
            ".json file. For other words, use conversation.wake_phrase.",
        )
    manifest = _read(Path(name).expanduser().with_suffix(".json"))
    if not manifest.model.is_file():
        raise SettingError("model", f"{name} needs the file {manifest.model}")
    # The library crashes its process on a damaged file, so another process tries it first.
    if subprocess.run([sys.executable, "-Pc", _TRIAL, manifest.model], capture_output=True).returncode:
        raise SettingError("model", f"{manifest.model} is damaged, or is not a microWakeWord model")
    return manifest


def _read(file: Path) -> _Manifest:
    try:
        manifest = _Manifest.model_validate(read_json(file))
    except ValidationError as error:
        problem = error.errors()[0]
        why = ": ".join([*map(str, problem["loc"]), problem["msg"]])
        raise SettingError(
            "model", f"{file} does not describe a version 2 microWakeWord model: {why}"
        ) from None
    manifest.model = file.parent / manifest.model
    return manifest
