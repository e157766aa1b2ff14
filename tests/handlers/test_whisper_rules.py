"""The rules around the network, with a scripted one."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest

from s2s import Audio, Job, SettingError, Transcript
from s2s_handlers.stt._whisper import Reading, Whisper
from tests.handlers.rig import run

NAMES = [f"<|{name}|>" for name in ("startoftranscript", "en", "fr", "zh", "translate")]
GOOD, LOOP = Reading("Good.", True, -0.2, 0.01), Reading("Go on, go on, go", False, -0.1, 0.05)
LONG = Reading("A sentence that is long enough for its time.", True, -0.2, 0.01)


class Scripted(Whisper):
    width = 512
    of_silence = Reading("you", True, -1, 0.9)

    def __init__(self, *readings, chances=(1, 0, 0), language=None, label=0.01, window=None, prompt=None):
        self.readings, self.windows, self.pieces, self.languages = [self.of_silence], [], [], []
        self.chances = dict(zip(("en", "fr", "zh"), chances, strict=True))
        self.label = label
        vocabulary = {"Ġ[": 0, "Ġyes": 1}
        tokenizer = SimpleNamespace(
            token_to_id=NAMES.index, id_to_token=NAMES.__getitem__, get_vocab=vocabulary.copy
        )
        super().__init__(tokenizer, True, language, window, prompt)
        self.readings, self.windows, self.pieces, self.languages = list(readings), [], [], []

    def _encode(self, samples, window):
        self.windows.append(window)
        self.pieces.append(samples)
        return np.zeros((1, 1, self.width))

    def _detect(self, encoded):
        return self.chances

    def _opening(self, encoded, language):
        return np.log([self.label, 1 - self.label])

    def _decode(self, encoded, language, max_tokens, job, hint=""):
        self.hint = hint
        self.languages.append(language)
        return self.readings.pop(0) if self.readings else GOOD


def sound(seconds):
    return Audio(np.random.default_rng(0).normal(0, 0.1, int(seconds * 16_000)).astype(np.float32), 16_000)


@pytest.mark.parametrize(
    ("seconds", "readings", "windows", "text"),
    [
        (3, [GOOD], [10], "Good."),
        (8, [GOOD], [10], "Good."),
        (3, [LOOP, GOOD], [10, 30], "Good."),
        (3, [Reading("Next one. Next one.", True, -0.3, 0.1), GOOD], [10, 30], "Good."),
        (3, [Reading("No, no.", True, -0.3, 0.1)] * 2, [10, 30], "No, no."),
        (6, [Reading("A parent redissu-grie.", True, -0.9, 0.1), GOOD], [10, 30], "Good."),
        (
            7,
            [Reading("One sentence of the two that were really said.", True, -0.1, 0.8), LONG, LONG],
            [10] * 3,
            f"{LONG.text} {LONG.text}",
        ),
        (3, [LOOP, LOOP], [10, 30], ""),
        (7, [LOOP, LOOP], [10, 30, 10, 10], "Good. Good."),
        (3, [Reading("Thank you.", True, -1.0, 0.7)], [10], ""),
        (1, [Reading("Thank you.", True, -0.2, 0.02)], [10], "Thank you."),
        (1, [Reading("Three.", True, -1.0, 0.4)], [10], "Three."),
        (1, [Reading("...", True, -0.1, 0.0)], [10], ""),
        (0, [], [], ""),
    ],
)
def test_what_is_kept_retried_and_dropped(seconds, readings, windows, text):
    stt = Scripted(*readings)
    assert [heard.text for heard in run(stt, sound(seconds))] == [text]
    assert stt.windows == windows


@pytest.mark.parametrize(
    ("reading", "text"),
    [(Reading("But", True, -1.0, 0.2), ""), (Reading("Ha ha ha", False, -0.3, 0.2), ""), (GOOD, "Good.")],
)
def test_a_likely_sound_label_drops_doubtful_words_only(reading, text):
    stt = Scripted(reading, label=0.4)
    assert run(stt, sound(1))[0].text == text and stt.windows == [10]


@pytest.mark.parametrize(
    ("reading", "label", "kept"),
    [
        (Reading("Set a timer for 30 seconds.", True, -0.66, 0.36), 0.22, True),
        (Reading("Thank you for watching!", True, -0.92, 0.09), 0.64, False),  # music
        (Reading("Yeah", True, -2.24, 0.45), 0.23, False),
        (Reading("Ab orf the nee.", True, -2.5, 0.3), 0.22, False),
        (Reading("Oh!", True, -1.35, 0.39), 0.19, False),
        (Reading("Ha ha ha", True, -0.6, 0.2), 0.22, False),
    ],
)
def test_a_sentence_needs_a_likelier_sound_label_to_be_dropped(reading, label, kept):
    assert run(Scripted(reading, label=label), sound(2))[0].text == (reading.text if kept else "")


@pytest.mark.parametrize(
    ("seconds", "readings", "expected"),
    [
        (3, [LOOP, LOOP], Transcript("", unreadable=True)),
        (3.5, [Reading("Ab orf the nee.", True, -2.5, 0.1)] * 6, Transcript("", unreadable=True)),
        (3.5, [LOOP, LOOP, GOOD, GOOD], Transcript("Good. Good.", "en")),
        (3.5, [LOOP, LOOP, GOOD, LOOP, LOOP], Transcript("Good.", "en", unreadable=True)),
        (1, [Reading("The", True, -2.5, 0.1), GOOD], Transcript("Good.", "en")),
        (1, [Reading("The", True, -2.5, 0.1)] * 2, Transcript("", unreadable=True)),
        (1, [Reading("Ah, so...", True, -1.7, 0.3)], Transcript("Ah, so...", "en", doubtful=True)),
        (1, [Reading("I don't know.", True, -0.75, 0.34)], Transcript("I don't know.", "en", doubtful=True)),
        (1, [Reading("I don't know.", True, -0.75, 0.1)], Transcript("I don't know.", "en")),
        (1, [Reading("I don't know.", True, -0.4, 0.34)], Transcript("I don't know.", "en")),
        (1, [Reading("Three.", True, -0.6, 0.2)], Transcript("Three.", "en")),
    ],
)
def test_unreadable_speech_and_doubtful_words_are_told_from_no_words(seconds, readings, expected):
    assert run(Scripted(*readings), sound(seconds)) == [expected]


@pytest.mark.parametrize(
    ("texts", "heard"),
    [
        (["One.", "One.", "Two."], "One. Two."),
        (["One, two.", "One.", "Two."], "One, two."),  # slow speech, with nothing missing
        (["0161 496 0123"], None),
        (["Enough words. " * 2 + "They fill the time that the speech took to say, and more."], None),
    ],
)
def test_too_few_words_for_the_speech_are_checked_against_its_halves(texts, heard):
    audio, stt = sound(5), Scripted(*(Reading(text, True, -0.2, 0.01) for text in texts))
    audio.samples[36_000:48_000] = 0
    assert run(stt, audio)[0].text == (heard or texts[0])
    assert len(stt.pieces) == len(texts)


@pytest.mark.parametrize(
    ("text", "label", "heard"),
    [("Thank you.", 0.05, ""), ("Thank you.", 0.002, "Thank you."), ("Turn it up.", 0.05, "Turn it up.")],
)
def test_a_model_with_no_no_speech_score_still_drops_noise(monkeypatch, text, label, heard):
    monkeypatch.setattr(Scripted, "of_silence", Reading("you", True, -1, 0))
    assert run(Scripted(Reading(text, True, -0.3, 0), label=label), sound(1))[0].text == heard


def test_the_debug_log_has_scores_and_no_words(caplog):
    caplog.set_level(logging.DEBUG)
    run(Scripted(), sound(1))
    assert "5 characters" in caplog.text and "confidence=-0.2" in caplog.text
    assert "Good" not in caplog.text


@pytest.mark.parametrize(("width", "option", "window"), [(384, None, 15), (1280, None, 30), (1280, 12, 12)])
def test_only_a_measured_size_gets_a_short_window_unasked(monkeypatch, width, option, window):
    monkeypatch.setattr(Scripted, "width", width)
    run(stt := Scripted(window=option), sound(1))
    assert stt.windows == [window]


def test_long_audio_is_cut_in_its_pauses_and_loses_nothing():
    audio, stt = sound(70), Scripted()
    for start in range(5, 70, 5):
        audio.samples[start * 16_000 :][:5000] = 0
    assert run(stt, audio)[0].text.count("Good.") == len(stt.pieces) > 2
    assert max(stt.windows) == 10 and np.array_equal(np.concatenate(stt.pieces), audio.samples)
    assert not any(piece[:800].any() for piece in stt.pieces[1:])


@pytest.mark.parametrize(
    ("seconds", "chances", "option", "settings", "decoded", "reported"),
    [
        (3, (0.02, 0.98, 0), None, {"last_language": "en"}, "fr", "fr"),
        (1, (0.02, 0.98, 0), None, {"last_language": "en"}, "en", None),  # one word
        (3, (0.25, 0.05, 0.7), None, {}, "en", None),  # an accent
        (3, (0.6, 0.4, 0), None, {"last_language": "fr"}, "fr", None),
        (1, (0.001, 0.999, 0), None, {}, "fr", None),  # a call that opens with "bonjour"
        (3, (0.01, 0.29, 0.7), ["en", "fr"], {}, "fr", "fr"),
        (3, (0.5, 0.5, 0), ["fr", "en"], {"last_language": "zh"}, "fr", None),
        (3, (1, 0, 0), "fr", {}, "fr", "fr"),
        (3, (1, 0, 0), "fr", {"language": "zh"}, "zh", "zh"),
    ],
)
def test_the_choice_of_language(seconds, chances, option, settings, decoded, reported):
    stt = Scripted(chances=chances, language=option)
    assert run(stt, sound(seconds), **settings) == [Transcript("Good.", reported)]
    assert stt.languages == [decoded]


def test_an_unknown_language_is_refused_with_the_known_ones():
    with pytest.raises(SettingError, match=r"'French'.*en, fr, zh"):
        Scripted(language="French")


def test_a_cancel_during_the_encoder_skips_the_decoder():
    stt, job = Scripted(), Job()
    stt._encode = lambda *_: job.cancel()
    assert not run(stt, sound(60), job=job) and not stt.languages


UNSURE = Reading("Paws the time.", True, -0.6, 0.05)


class Commands:
    """It hints when Whisper is unsure, and takes any guess that ends with "timer"."""

    def hint(self, text, confidence):
        return "Pause, timer." if confidence < -0.1 else ""

    def choose(self, best, guesses):
        return next((text for text in guesses if text.endswith("timer")), best)


VOCABULARY = {"stt_expects": lambda call_id, language: Commands() if language == "en" else None}


@pytest.mark.parametrize(
    ("hinted", "text"),
    [
        (Reading("Pause the timer,", True, -0.3, 0), "Pause the timer."),
        (Reading("Pause the timer.", True, -0.9, 0), UNSURE.text),
        (Reading("Pause, timer, resume, cancel, list.", True, -0.1, 0), UNSURE.text),
        (Reading("Timer timer timer", True, -0.1, 0), UNSURE.text),
        (Reading("paws, the time", True, -0.3, 0), UNSURE.text),
        (Reading("Time", True, -0.1, 0), UNSURE.text),
        (Reading("Pose a time", True, -0.3, 0, {"Pose a time": -1, "Pause a timer": -2}), "Pause a timer."),
        (Reading("Pose a time", True, -0.3, 0, {"Pose a time": -1, "A" * 30 + " timer": -2}), "Pose a time."),
    ],
)
def test_a_reading_with_hints_is_kept_only_if_it_fits_the_speech_as_well(hinted, text):
    assert run(Scripted(UNSURE, hinted), sound(2), **VOCABULARY)[0].text == text


def test_a_guess_that_differs_only_in_its_punctuation_can_be_chosen():
    plain = Reading("Pause, the timer.", True, -0.4, 0)
    hinted = Reading("Pause the timer", True, -0.3, 0, {"Pause the timer": -1})
    assert run(Scripted(plain, hinted), sound(2), **VOCABULARY)[0].text == "Pause the timer."


@pytest.mark.parametrize(
    ("first", "settings", "hint"),
    [
        (UNSURE, VOCABULARY | {"stt_prompt": "Niamh\ud800"}, "Pause, timer. Siobhan Niamh"),
        (UNSURE, VOCABULARY | {"language": "fr"}, "Siobhan"),
        (Reading("Good.", True, -0.05, 0), VOCABULARY, "Siobhan"),
        (Reading("Thank you.", True, -1.0, 0.7), VOCABULARY, ""),  # a noise
        (Reading("Ah", True, -1.5, 0.1), VOCABULARY, ""),  # perhaps a sneeze
    ],
)
def test_which_hints_are_used(first, settings, hint):
    run(stt := Scripted(first, prompt="Siobhan"), sound(2), **settings)
    assert stt.hint == hint
