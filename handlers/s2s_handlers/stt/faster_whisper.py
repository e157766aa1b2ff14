"""Whisper on CTranslate2, the engine of faster-whisper. Parakeet may hear English for it."""

import logging
import os
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from s2s import Job, S2SError, Transcript
from s2s.audio import LISTENING_RATE
from s2s.messages import Samples
from s2s_handlers._shared import nvidia
from s2s_handlers._shared.cpu import Threads, cores
from s2s_handlers.stt._hints import PromptOption, expectations, join_hints
from s2s_handlers.stt._parakeet.reader import Parakeet, reconcile
from s2s_handlers.stt._whisper import FULL_WINDOW, Reading, Scores, Whisper, load_tokenizer, log_mel

log = logging.getLogger(__name__)

HINTED_BEAMS = 5  # a hinted word often wins only after its first token; this costs a fifth more


class FasterWhisperSTT(Whisper):
    def __init__(
        self,
        model: str = "openai/whisper-base",
        language: str | list[str] | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        compute_type: Literal["auto", "int8", "int8_float16", "float16", "bfloat16", "float32"] = "auto",
        window: Annotated[int, Field(ge=4, le=FULL_WINDOW)] | None = None,
        threads: Threads = None,
        prompt: PromptOption = None,
        english: str | None = None,
    ) -> None:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # OpenMP's idle threads otherwise spin for ms
        import ctranslate2
        from faster_whisper.feature_extractor import FeatureExtractor

        from s2s_handlers.stt._ctranslate2 import choose_device, default_precision, model_folder

        place = choose_device(device)
        on_cpu = place == "cpu"
        folder = model_folder(model)
        tokenizer = load_tokenizer(folder)
        self._storage = ctranslate2.StorageView.from_array
        self._threads = cores.budget(threads) if on_cpu else 0
        at_once = min(max(cores.count // self._threads, 1), 4) if on_cpu else 1
        try:
            self._model = ctranslate2.models.Whisper(
                str(folder),
                place,
                compute_type=default_precision(place) if compute_type == "auto" else compute_type,
                intra_threads=self._threads,
                inter_threads=at_once,
            )
            self._filters = FeatureExtractor(self._model.n_mels).mel_filters
            shortest = window or (None if on_cpu else FULL_WINDOW)
            super().__init__(tokenizer, self._model.is_multilingual, language, shortest, prompt)
        except (RuntimeError, ValueError) as error:
            way_out = "" if on_cpu else f"\n{nvidia.advice()}"
            raise S2SError(f"Cannot run {model} on {place}: {error}{way_out}") from error
        log.info("Hearing with %s on %s, in %s", model, place, self._model.compute_type)
        self._english = (
            Parakeet(english, cores.budget(threads)) if english and "en" in self._languages else None
        )

    def _transcribe_once(self, samples: Samples, last: str | None, job: Job) -> tuple[Transcript, float]:
        fixed = job.settings.language or (self._languages[0] if len(self._languages) == 1 else None)
        if not self._english or (fixed or last or self._languages[0]) != "en":
            return super()._transcribe_once(samples, last, job)
        expected = expectations(job, len(samples) / LISTENING_RATE, "en")
        draft = self._english.draft(samples, expected, bool(fixed), partial(self._run, job))
        prompt = join_hints(self._own_hint, job.settings)
        if draft and draft.is_final and not prompt:
            return Transcript(draft.text, "en"), 0
        heard, no_speech = super()._transcribe_once(samples, last, job)
        best = reconcile(draft, heard, expected, prompt) if draft else heard
        return best, no_speech if best is heard else 0

    def _encode(self, samples: Samples, window: float) -> Any:
        features = self._storage(log_mel(samples, window, self._filters)[None])
        return self._model.encode(features)

    def _detect(self, encoded: Any) -> Mapping[str, float]:
        return {token[2:-2]: chance for token, chance in self._model.detect_language(encoded)[0]}

    def _opening(self, encoded: Any, language: str) -> Scores:
        import ctranslate2

        options = {"beam_size": 1, "max_length": 4, "suppress_tokens": [], "return_logits_vocab": True}
        [result] = self._model.generate(encoded, [self._prompt(language)], **options)
        logits = result.logits[0][0].to(ctranslate2.DataType.float32).to_device(ctranslate2.Device.cpu)
        return np.array(logits).ravel()

    def _decode(self, encoded: Any, language: str, max_tokens: int, job: Job, hint: str = "") -> Reading:
        prompt, beams = self._prompt(language, hint), HINTED_BEAMS if hint else 1
        [result] = self._model.generate(
            encoded,
            [prompt],
            beam_size=beams,
            num_hypotheses=beams,
            # It generates half of this at most, and counts all but the prompt's last token against it.
            max_length=max_tokens + max(max_tokens, len(prompt) - 1),
            length_penalty=0,  # so that the score is a sum
            return_scores=True,
            return_no_speech_prob=True,
        )
        texts = [self._tokenizer.decode(tokens).strip() for tokens in result.sequences_ids]
        guesses: dict[str, float] = {}
        for text, score in zip(texts, result.scores, strict=True):  # the likeliest first
            guesses.setdefault(text, score)
        count = len(result.sequences_ids[0])
        return Reading(
            texts[0], count < max_tokens, result.scores[0] / (count + 1), result.no_speech_prob, guesses
        )
