"""The rules for transcribing with Whisper, whichever library runs the network."""

import logging
import math
import re
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from s2s import Audio, Handler, Job, S2SError, SettingError, Settings, Transcript
from s2s.audio import LISTENING_RATE, resample, silence
from s2s.call import apology
from s2s.messages import Samples
from s2s_handlers._shared.capacity import calls_by_speed
from s2s_handlers._shared.cpu import Urgency, cores
from s2s_handlers._shared.hub import fetch, read_json
from s2s_handlers.stt._hints import expectations, join_hints, words
from s2s_handlers.stt._pauses import loud_seconds, pieces, quiet_point

log = logging.getLogger(__name__)

T = TypeVar("T")
Scores = NDArray[np.float32]

HOP, FFT = 160, 400  # samples
FULL_WINDOW = 30  # seconds
SHORT_WINDOWS = {384: 15, 512: 10, 768: 10}  # the shortest that work for tiny, base and small, by width
TRAILING_SILENCE = 2  # seconds of it in the window tell the decoder that the speech is over
PHRASE_SECONDS = 1.8  # seconds, the silence around it included; less is a word or two
MIN_LANGUAGE_PROBABILITY = 0.85  # accented English can score 0.7 as another language
# Limits on the probability that the text would begin with a sound label, such as "[music]".
MAX_SOUND_LABEL = 0.15  # speech is mostly under 0.1, and noise is mostly near 0.5
MAX_SOUND_LABEL_SENTENCE = 0.35  # real sentences reach 0.22, and hallucinated ones start at 0.47
MAX_SOUND_LABEL_TURBO = 0.01  # turbo gives labels far less, for noise and for speech
SHORT_CLIP_SECONDS = 3  # seconds
GIBBERISH_CONFIDENCE = -2  # a confidence under which no word can be trusted
DOUBTFUL_CONFIDENCE = -1.2  # a confidence under which a word or two may be a sneeze
LONG_NOISE_SECONDS = 6  # seconds; a shorter sound without words is not searched for them
MIN_LETTERS_PER_SECOND = 6  # of loud audio; reading aloud gives about 20, hesitant talk about 10
MIN_TEXT_GAIN = 1.2  # the halves replace the whole if they give this many times its text
MAX_TOKENS = 220  # that the decoder can write for one window
MAX_HINT_TOKENS = 220
HINT_MARGIN = 0.1  # of confidence that a reading with hints may lose, and still be the one kept
# Seconds for one short clip from every call. A call needs about two in a turn of 11 s, and callers begin
# to queue once the model is busy a third of the time.
CALLS_BUDGET = 1.8
LANGUAGES_WITHOUT_SPACES = {"zh", "ja", "yue", "th", "lo", "my"}
CLOSING_MARKS = ".,!?…-。，！？"


@dataclass(frozen=True)
class Reading:
    """One pass of the decoder."""

    text: str = field(repr=False)  # so that a reading can be logged
    ended: bool  # by itself, not at the token limit
    confidence: float  # mean log probability of its tokens, the end token included
    no_speech: float  # the model's chance that nobody spoke
    # The texts that it weighed, each with its log probability, if the backend tells them.
    guesses: Mapping[str, float] = field(default_factory=dict, repr=False)

    @property
    def repeats(self) -> bool:
        """Whether it says something twice at its end, or throughout."""
        said, text = words(self.text), self.text.encode()
        doubled = any(said[-n:] == said[-2 * n : -n] for n in range(1, len(said) // 2 + 1))
        return doubled or len(text) > 2.4 * len(zlib.compress(text))

    @property
    def is_sentence(self) -> bool:
        """Three different words or more, with no repetition."""
        return self.ended and not self.repeats and len(set(words(self.text))) >= 3

    @property
    def brief(self) -> bool:
        """A word or two, which is what Whisper makes of most noises."""
        return len(self.text.split()) <= 2 and len(self.text.encode()) <= 12

    @property
    def doubtful(self) -> bool:
        """It may be a noise or a murmur.

        A stock phrase such as "I don't know" is more confident, since its later words are easy to guess.
        """
        if self.brief:
            return self.confidence < DOUBTFUL_CONFIDENCE
        return len(self.text.split()) <= 3 and self.confidence < -0.7 and self.no_speech >= 0.3


class _Cancelled(Exception):
    pass


class Whisper(Handler[Audio, Transcript]):
    """A backend implements the network's steps, and then calls `__init__`, which runs them once."""

    _threads = 0  # that a step keeps busy; none on a GPU

    def __init__(
        self,
        tokenizer: Any,
        multilingual: bool,
        language: str | list[str] | None,
        window: int | None,
        prompt: str | None = None,
    ) -> None:
        self._tokenizer, self._multilingual, self._own_hint = tokenizer, multilingual, prompt
        first, last = map(tokenizer.token_to_id, ("<|startoftranscript|>", "<|translate|>"))
        codes = {tokenizer.id_to_token(token)[2:-2]: token for token in range(first + 1, last)}
        self._known = codes if multilingual else {"en": codes["en"]}
        openers = re.compile(r"Ġ?([(\[*]|âĻ)")  # in byte-level spelling, the last begins a musical note
        self._labels = sorted(token for name, token in tokenizer.get_vocab().items() if openers.match(name))
        allowed = [language] if isinstance(language, str) else language
        self._languages = list(self._known) if not allowed or allowed == ["auto"] else allowed
        for code in self._languages:
            self.check(Settings(language=code))
        encoded = self._encode(silence(LISTENING_RATE), window or 4)
        # Turbo's no-speech score is near 0 whatever it hears, even this silence.
        self._scores_no_speech = self._decode(encoded, self._languages[0], 4, Job()).no_speech > 0.001
        self._window = (
            window or (SHORT_WINDOWS.get(encoded.shape[-1]) if multilingual else None) or FULL_WINDOW
        )

    @abstractmethod
    def _encode(self, samples: Samples, window: float) -> Any:
        """Run the encoder on the samples, padded to `window` seconds."""

    @abstractmethod
    def _detect(self, encoded: Any) -> Mapping[str, float]:
        """Each language's chance."""

    @abstractmethod
    def _opening(self, encoded: Any, language: str) -> Scores:
        """The logits of the first token, with none suppressed."""

    @abstractmethod
    def _decode(self, encoded: Any, language: str, max_tokens: int, job: Job, hint: str = "") -> Reading:
        """With a hint, the no-speech score means nothing."""

    def _prompt(self, language: str, hint: str = "") -> list[int]:
        """The tokens that the decoder starts from. A hint stands where the previous window's text would."""

        def special(*names: str) -> list[int]:
            return [self._tokenizer.token_to_id(f"<|{name}|>") for name in names]

        task = [language, "transcribe"] if self._multilingual else []
        start = special("startoftranscript", *task, "notimestamps")
        if not hint:
            return start
        [end] = special("endoftext")  # from here on, the tokens are not text
        text = [it for it in self._tokenizer.encode(f" {hint}", add_special_tokens=False).ids if it < end]
        return [*special("startofprev"), *text[-MAX_HINT_TOKENS:], *start]

    def max_calls(self) -> int | None:
        return calls_by_speed(CALLS_BUDGET, lambda: list(self.process(iter([apology.recording()]), Job())))

    def check(self, settings: Settings) -> None:
        if settings.language is not None and settings.language not in self._known:
            known = ", ".join(sorted(self._known))
            raise SettingError(
                "language", f"This model has no language {settings.language!r}. It has: {known}."
            )

    def process(self, items: Iterator[Audio], job: Job) -> Iterator[Transcript]:
        self.check(job.settings)
        for audio in items:
            samples = np.nan_to_num(resample(audio, LISTENING_RATE).samples, posinf=1, neginf=-1)
            with suppress(_Cancelled):
                yield self._transcribe(samples, job.settings.last_language, job)

    def _run(self, job: Job, step: Callable[..., T], *arguments: Any) -> T:
        """Most jobs are speculative and get cancelled, often while they wait for the cores."""
        with cores.claim(self._threads, Urgency.BACKGROUND if job.background else Urgency.HEARING):
            if job.background:
                job.keep_alive()  # waiting for the calls is not a hang
            if not job.cancelled:
                result = step(*arguments)
        if job.cancelled:
            raise _Cancelled
        return result

    def _transcribe(self, samples: Samples, last: str | None, job: Job) -> Transcript:
        """Whisper can skip a sentence with no sign of doubt, so long speech is read in pieces and checked."""
        parts = []
        for piece in pieces(samples):
            parts.append(self._transcribe_piece(piece, last, job))
            last = parts[-1].language or last
        return joined(parts)

    def _transcribe_piece(self, samples: Samples, last: str | None, job: Job) -> Transcript:
        whole, no_speech = self._transcribe_once(samples, last, job)
        seconds = len(samples) / LISTENING_RATE
        size = spoken_length(whole.text)
        if seconds <= (SHORT_CLIP_SECONDS if whole.text or whole.unreadable else LONG_NOISE_SECONDS):
            return whole
        # Words together with a high no-speech score are a sign that Whisper skipped some of the audio.
        complete = no_speech <= 0.6 and size >= MIN_LETTERS_PER_SECOND * loud_seconds(samples)
        if complete and not whole.unreadable:
            return whole
        cut, last = quiet_point(samples, 0.2 * seconds, 0.8 * seconds), whole.language or last
        halves = [self._transcribe_piece(half, last, job) for half in (samples[:cut], samples[cut:])]
        both = joined(halves)
        if whole.unreadable:  # then a half with no words is no proof that it had none
            return replace(both, unreadable=both.unreadable or not all(half.text for half in halves))
        return both if spoken_length(both.text) > MIN_TEXT_GAIN * size else whole

    def _transcribe_once(self, samples: Samples, last: str | None, job: Job) -> tuple[Transcript, float]:
        """Also returns the no-speech score of its words, or 0 if it has none."""
        seconds = len(samples) / LISTENING_RATE
        if not samples.any():
            return Transcript(""), 0
        language, sure = "", False
        # A short window is much quicker. Where it fails, it repeats itself or loses its way.
        for window in sorted({max(self._window, math.ceil(seconds) + TRAILING_SILENCE), FULL_WINDOW}):
            encoded = self._run(job, self._encode, samples, window)
            if not language:
                language, sure = self._language(encoded, seconds, last, job)
            reading = self._run(job, self._decode, encoded, language, token_limit(seconds, language), job)
            log.debug(
                "%.1f s in a window of %d, as %s: %d characters, %s",
                *(seconds, window, language, len(reading.text), reading),
            )
            if self._is_hallucination(reading, seconds, encoded, language, job):
                return Transcript(""), 0
            # A short clip often has this little confidence and is still right.
            lost = seconds > SHORT_CLIP_SECONDS and reading.confidence < -0.7
            legible = reading.ended and reading.confidence >= GIBBERISH_CONFIDENCE
            if legible and (window == FULL_WINDOW or not (reading.repeats or lost)):
                text, doubtful = reading.text, reading.doubtful
                if not doubtful:
                    text = self._with_hints(reading, seconds, encoded, language, job)
                return Transcript(text, language if sure else None, doubtful=doubtful), reading.no_speech
        return Transcript("", unreadable=True), 0

    def _with_hints(self, plain: Reading, seconds: float, encoded: Any, language: str, job: Job) -> str:
        """Read it again with the hints. Only what had words without them gets here, so a noise gains none."""
        expected = expectations(job, seconds, language)
        examples = expected.hint(plain.text, plain.confidence) if expected else ""
        if not (hint := join_hints(self._own_hint, job.settings, examples)):
            return plain.text
        hinted = self._run(job, self._decode, encoded, language, token_limit(seconds, language), job, hint)
        as_sure = hinted.confidence >= plain.confidence - HINT_MARGIN
        loops = not hinted.ended or (hinted.repeats and not plain.repeats)
        text = hinted.text if as_sure and not loops and is_as_long(hinted.text, plain.text) else plain.text
        if hint == examples and words(text) == words(plain.text):  # which is better punctuated
            text = plain.text
        if expected and examples:
            guesses = {it: score for it, score in hinted.guesses.items() if is_as_long(it, plain.text)}
            text = expected.choose(text, {**plain.guesses, **guesses})
        # The turn stage goes by the closing mark, which Whisper would copy from the hint's style.
        return text.rstrip(CLOSING_MARKS) + plain.text[len(plain.text.rstrip(CLOSING_MARKS)) :]

    def _is_hallucination(
        self, reading: Reading, seconds: float, encoded: Any, language: str, job: Job
    ) -> bool:
        """Whether the words were made up for a noise. Low confidence alone would drop most lone words."""
        if not re.search(r"\w", reading.text):
            return True
        strict = reading.brief and not self._scores_no_speech
        if reading.confidence > -0.5 and reading.no_speech < 0.3 and not (reading.repeats or strict):
            return False
        if reading.no_speech > 0.6 and reading.confidence < -0.5:
            return True
        # Whisper learnt from subtitles, and would write "[coughs]" or "(music)" if it were allowed to.
        label = float(chances(self._run(job, self._opening, encoded, language))[self._labels].sum())
        if reading.is_sentence and self._scores_no_speech and reading.confidence >= GIBBERISH_CONFIDENCE:
            return label > MAX_SOUND_LABEL_SENTENCE
        return label > (MAX_SOUND_LABEL_TURBO if strict else MAX_SOUND_LABEL)

    def _language(self, encoded: Any, seconds: float, last: str | None, job: Job) -> tuple[str, bool]:
        """The language to decode in, and whether that is more than a guess."""
        if (fixed := job.settings.language) or len(self._languages) == 1:
            return fixed or self._languages[0], True
        odds = self._run(job, self._detect, encoded)
        total = sum(odds[code] for code in self._languages)
        best = max(self._languages, key=odds.__getitem__)
        established = last in self._languages
        usual = last if last and established else self._languages[0]  # Whisper lists English first
        if odds[best] > MIN_LANGUAGE_PROBABILITY * total and (best == usual or seconds > PHRASE_SECONDS):
            return best, True
        # With no turn before it to go by, the usual language is overruled only if it is very unlikely.
        implausible = not established and odds[usual] < 0.01 * total and odds[best] > total / 2
        return best if implausible else usual, False


def token_limit(seconds: float, language: str) -> int:
    per_second = 8 if language == "en" else 24  # other scripts take several tokens a letter
    return min(int(12 + per_second * seconds), MAX_TOKENS)


def chances(logits: Scores) -> Scores:
    if not np.isfinite(top := logits.max()):
        raise S2SError("Whisper's output is not a number. Try a wider dtype.")
    weights = np.exp(logits - top)
    return weights / weights.sum()


def spoken_length(text: str) -> int:
    """About how many English letters take as long to say: one for each byte, and a word for a digit."""
    return len(text.encode()) + 4 * sum(map(str.isdigit, text))


def is_as_long(hinted: str, plain: str) -> bool:
    """A hint can make Whisper recite it, or skip the words that it has in common with the speech."""
    size = spoken_length(plain)
    return bool(words(hinted)) and abs(spoken_length(hinted) - size) <= max(8, size / 5)


def joined(parts: Sequence[Transcript]) -> Transcript:
    language = next((part.language for part in reversed(parts) if part.language), None)
    spoken = [part for part in parts if part.text]
    return Transcript(
        ("" if language in LANGUAGES_WITHOUT_SPACES else " ").join(part.text for part in spoken),
        language,
        unreadable=any(part.unreadable for part in parts),
        doubtful=len(spoken) == 1 and spoken[0].doubtful,
    )


def load_tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    if not (folder / "tokenizer.json").is_file():
        raise S2SError(f"The Whisper model in {folder} has no tokenizer.json.")
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def fetch_checkpoint(model: str, patterns: Sequence[str]) -> Path:
    folder = fetch(model, ["config.json"])  # first, so that the wrong kind costs no large download
    if read_json(folder / "config.json").get("model_type", "whisper") != "whisper":
        raise S2SError(f"{model} is not a Whisper model. Others can be served to stt.type=openai.")
    return fetch(model, patterns)


def log_mel(samples: Samples, window: float, filters: Samples) -> Samples:
    """Whisper's features for `window` seconds. The padding's frames are known, so none is computed."""
    padded = np.pad(np.pad(samples, (0, FFT)), (FFT // 2, 0), "reflect")
    count = int(window * LISTENING_RATE) // HOP
    frames = np.lib.stride_tricks.sliding_window_view(padded, FFT)[::HOP][:count]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(FFT + 1)[:-1].astype(np.float32))))
    levels = np.full((len(filters), count), -10, np.float32)
    # Not `@`: BLAS would wake threads that go on spinning while the encoder needs their cores.
    levels[:, : len(frames)] = np.log10(np.maximum(np.einsum("mf,tf->mt", filters, power), 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4
