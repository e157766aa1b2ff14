"""Whisper in the engine, which decodes every call's speech together. docs/reference/engine.md explains it."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from s2s import Job
from s2s.audio import LISTENING_RATE
from s2s.messages import Samples
from s2s_handlers._engine.models.whisper.client import WhisperClient
from s2s_handlers._engine.models.whisper.messages import Output, Request, Rules, Setup
from s2s_handlers._shared.cpu import Threads
from s2s_handlers._shared.engine import engine_device, engine_errors_explained, starting
from s2s_handlers._shared.hub import CHECKPOINT, read_json
from s2s_handlers._shared.mel import mel_filters
from s2s_handlers._shared.torch import Device, Precision
from s2s_handlers.stt._hints import PromptOption
from s2s_handlers.stt._whisper import (
    FULL_WINDOW,
    Reading,
    Scores,
    Whisper,
    _Cancelled,
    chances,
    fetch_checkpoint,
    load_tokenizer,
    token_limit,
)

T = TypeVar("T")


@dataclass(eq=False)
class Clip:
    """Stands for the encoder's output, which stays in the engine and is made when first needed."""

    number: int  # random, since other processes may use the same engine
    samples: Samples
    job: Job
    likely_language: str = "en"
    outputs: dict[tuple[int, ...], Output] = field(default_factory=dict)  # by token limit and prompt


class EngineSTT(Whisper):
    batch_size = 4  # more clips in one step would make speech run out

    def __init__(
        self,
        model: str = "openai/whisper-large-v3-turbo",
        language: str | list[str] | None = None,
        device: Device = "auto",
        dtype: Precision = "auto",
        threads: Threads = None,
        prompt: PromptOption = None,
    ) -> None:
        place, folder = engine_device(device, threads), fetch_checkpoint(model, CHECKPOINT)
        config = read_json(folder / "config.json") | read_json(
            folder / "generation_config.json", optional=True
        )
        tokenizer = load_tokenizer(folder)
        end = tokenizer.token_to_id("<|endoftext|>")
        no_speech = tokenizer.token_to_id("<|nospeech|>") or tokenizer.token_to_id("<|nocaptions|>")
        symbols = [token for token in config.get("suppress_tokens") or () if token < end]
        blank = [end, *tokenizer.encode(" ", add_special_tokens=False).ids]
        languages = range(tokenizer.token_to_id("<|en|>"), tokenizer.token_to_id("<|translate|>"))
        rules = Rules(end, no_speech, symbols, blank, languages)
        setup = Setup(
            folder, mel_filters(config["num_mel_bins"]), rules, place, None if dtype == "auto" else dtype
        )
        with starting(model, place):
            self.engine = WhisperClient(setup)
        try:
            super().__init__(tokenizer, config["vocab_size"] >= 51865, language, FULL_WINDOW, prompt)
        except BaseException:
            self.close()
            raise

    @property
    def ready(self) -> bool:
        return self.engine.running

    def close(self) -> None:
        self.engine.close()

    @classmethod
    def extras(cls, options: Mapping[str, Any]) -> Sequence[str]:
        return ("torch",)

    def _run(self, job: Job, step: Callable[..., T], *arguments: Any) -> T:
        if isinstance(result := super()._run(job, step, *arguments), Clip):
            result.job = job
        return result

    def _encode(self, samples: Samples, window: float) -> Clip:
        return Clip(secrets.randbits(128), samples, Job())

    def _language(self, encoded: Clip, seconds: float, last: str | None, job: Job) -> tuple[str, bool]:
        encoded.likely_language = last if last and last in self._languages else self._languages[0]
        return super()._language(encoded, seconds, last, job)

    def _detect(self, encoded: Clip) -> Mapping[str, float]:
        """Any reading scores the languages. One in the likely language saves a round trip to the engine."""
        limit = token_limit(len(encoded.samples) / LISTENING_RATE, encoded.likely_language)
        logits = self._ask(encoded, self._prompt(encoded.likely_language), limit).language_logits
        assert logits is not None
        return dict(zip(self._known, chances(logits).tolist(), strict=True))

    def _opening(self, encoded: Clip, language: str) -> Scores:
        logits = self._ask(encoded, self._prompt(language), max_tokens=0).logits
        assert logits is not None
        return logits

    def _decode(self, encoded: Clip, language: str, max_tokens: int, job: Job, hint: str = "") -> Reading:
        found = self._ask(encoded, self._prompt(language, hint), max_tokens)
        confidence = found.log_probability / (len(found.tokens) + 1)
        text = self._tokenizer.decode(found.tokens).strip()
        return Reading(text, found.stop == "end", confidence, found.no_speech)

    def _ask(self, clip: Clip, prompt: list[int], max_tokens: int) -> Output:
        if known := clip.outputs.get(key := (max_tokens, *prompt)):
            return known
        with engine_errors_explained():
            stream = self.engine.submit(
                Request(clip.number, clip.samples, prompt, max_tokens, clip.job.deadline())
            )
            clip.job.on_cancel(stream.cancel)
            for output in stream:
                clip.outputs[key] = output
                return output
        raise _Cancelled
