"""Once for each Qwen3-TTS checkpoint, an STT must read back what it says, before a person has to hear it."""

import difflib
import hashlib
import json
import logging
import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from s2s import Audio, Handler, Job, S2SError, Settings, Text, Transcript
from s2s.audio import LISTENING_RATE, resample
from s2s.call import apology
from s2s.errors import CutShort
from s2s_handlers._shared.hub import cache_folder, fetch, fingerprint
from s2s_pipelines.config import Config, Stage, hardware, load_config, presets

log = logging.getLogger(__name__)

AnyHandler = Handler[Any, Any]
Load = Callable[[str, Stage], AnyHandler]

# Speech is sampled and an STT can mishear, so the second sentence is a second chance.
SENTENCES = (
    "What is the name of the capital city of France?",
    "The sun is shining, and the children are playing in the garden.",
)
ENGLISH = Settings(language="en")
MIN_SIMILARITY = 0.7  # a small STT may miss a word or two
VERSION = 1  # of the file that caches a result


def checked_tts(config: Config, tts: AnyHandler, load: Load, stt: AnyHandler | None = None) -> AnyHandler:
    """Returns `tts` if an STT can understand its speech. Without an `stt`, the cpu preset's is loaded.

    If not, a preset's model is replaced by Piper, and a model that the user chose raises an error.
    """
    if not _needs_check(config, tts):
        return tts
    try:
        if (understood := recall(config, tts)) is None:
            log.info("Checking that Qwen3-TTS can be understood; this happens once")
            understood = _check(config, tts, stt, load)
    except BaseException:
        tts.close()
        raise
    if understood is not False:
        return tts
    tts.close()
    problem = "The STT could not read back what Qwen3-TTS said"
    again = "`s2s doctor` checks it again, and prints a report to send with an issue."
    if not _is_preset_model(config):
        raise S2SError(f"{problem}. {again} --set tts.type=piper speaks with Piper.")
    log.warning("%s, so s2s speaks with Piper. %s", problem, again)
    on_failure = {"deadline": config.tts.deadline, "fallback": config.tts.fallback}
    return load("tts", load_config("cpu").tts.model_copy(update=on_failure))


def speak(tts: AnyHandler, sentence: str) -> Audio:
    """A sentence that the TTS cannot end counts as not spoken."""
    chunks = []
    with suppress(CutShort):
        outputs = tts.process(iter([Text(sentence)]), Job(ENGLISH))
        chunks = [output for output in outputs if isinstance(output, Audio)]
    if not chunks:
        return Audio(np.zeros(0, np.float32), LISTENING_RATE)
    return Audio(np.concatenate([chunk.samples for chunk in chunks]), chunks[0].rate)


def has_sound(speech: Audio) -> bool:
    return bool(np.isfinite(speech.samples).all() and speech.samples.any())


def transcribe(stt: AnyHandler, speech: Audio) -> str:
    if not has_sound(speech):
        return ""
    outputs = stt.process(iter([resample(speech, LISTENING_RATE)]), Job(ENGLISH))
    return " ".join(output.text for output in outputs if isinstance(output, Transcript))


def similarity(said: str, heard: str) -> float:
    """How alike the two texts are, word by word, from 0 to 1."""
    first, second = (re.findall(r"\w+", text.lower()) for text in (said, heard))
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio()


def hears_english(stt: AnyHandler) -> bool:
    """Whether it can transcribe a known good recording, and so can be trusted to check a TTS."""
    return similarity(apology.APOLOGY, transcribe(stt, apology.recording())) >= MIN_SIMILARITY


def recall(config: Config, tts: AnyHandler) -> bool | None:
    """Whether this checkpoint was understood. None if that is not known."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        verdict = json.loads(_verdict_file(config, tts).read_bytes())
        # An option, such as the voice, may be what failed: with others the check is made again.
        if verdict["version"] == VERSION and (verdict["understood"] or verdict["options"] == _digest(config)):
            return bool(verdict["understood"])
    return None


def remember(config: Config, tts: AnyHandler, understood: bool) -> None:
    if not _needs_check(config, tts):
        return
    file = _verdict_file(config, tts)
    with suppress(OSError):  # with a read-only cache, every start checks
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            json.dumps({"version": VERSION, "understood": understood, "options": _digest(config)})
        )


def _needs_check(config: Config, tts: Any) -> bool:
    """A checkpoint that is marked as random is for benchmarks, and is meant to make noise."""
    return config.tts.type == "qwen3" and not tts.random_weights


def _check(config: Config, tts: AnyHandler, stt: AnyHandler | None, load: Load) -> bool | None:
    """Whether the speech was understood, or None if no STT could check it."""
    try:
        speeches = [speak(tts, sentence) for sentence in SENTENCES]
    except S2SError as error:  # it may not fail next time, so this is not remembered
        log.warning("Qwen3-TTS failed on the test sentence: %s", error)
        return False
    understood = _judge(stt, speeches) if stt else None
    if understood is None:
        try:
            with closing(load("stt", load_config("cpu").stt)) as default_stt:
                understood = _judge(default_stt, speeches)
        except S2SError as error:
            log.warning("%s", error)
    if understood is None:
        log.warning("No STT could check what Qwen3-TTS says. The next start tries again.")
    else:
        remember(config, tts, understood)
    return understood


def _judge(stt: AnyHandler, speeches: list[Audio]) -> bool | None:
    try:
        for sentence, speech in zip(SENTENCES, speeches, strict=True):
            if similarity(sentence, transcribe(stt, speech)) >= MIN_SIMILARITY:
                return True
        return False if hears_english(stt) else None
    except S2SError:  # such as a server that is down
        return None


def _is_preset_model(config: Config) -> bool:
    own = presets.preset(config.preset, hardware.detect())["tts"]
    return own["type"] == "qwen3" and own["model"] == config.tts.options.get("model")


def _verdict_file(config: Config, tts: Any) -> Path:
    """One for each checkpoint and way to run it, since each backend has its own arithmetic."""
    from s2s_handlers.tts.qwen3 import backends, handler

    options = {**config.tts.defaults, **config.tts.options}
    backend, _ = backends.choose(options["backend"], options["quantization"])
    weights = fingerprint(fetch(tts.model_name, handler.FILES).rglob("*.safetensors"))
    precision = options["quantization"] or options["dtype"] or "default"
    return cache_folder() / "s2s" / "read-back" / f"{weights}-{backend}-{precision}.json"


def _digest(config: Config) -> str:
    return hashlib.sha256(repr(sorted(config.tts.options.items())).encode()).hexdigest()[:16]
