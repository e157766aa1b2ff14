"""When Parakeet's word is enough, and whose words are kept when Whisper is asked too."""

import numpy as np
import pytest

from s2s import Audio, Job, Settings, Transcript
from s2s.messages import Fit
from s2s_handlers.stt._parakeet import reader
from s2s_handlers.stt._parakeet.reader import Draft, Parakeet, reconcile
from s2s_handlers.stt._parakeet.search import Path
from s2s_handlers.stt._whisper import Whisper
from tests.built_in import make_handler
from tests.pipelines.skills.test_hearing import HEARING


def speech(seconds):
    return np.pad(np.sin(np.arange(int(seconds * 16_000), dtype=np.float32)), 8000)


@pytest.fixture
def draft(monkeypatch):
    def hear(text, least=-0.05, guesses=(), seconds=1, expected=HEARING, only_english=False):
        monkeypatch.setattr(reader, "Network", lambda *_: None)
        monkeypatch.setattr(Parakeet, "_read", lambda *_: (None, text, least))
        monkeypatch.setattr(reader, "search", lambda *_: [Path(it, (), -1, 0) for it in guesses])
        return Parakeet("", 1).draft(speech(seconds), expected, only_english, lambda step, *it: step(*it))

    return hear


@pytest.mark.parametrize(
    ("text", "least", "is_final"),
    [
        ("Who wrote Pride and Prejudice?", -1, True),
        ("Who wrote Pride and Prejudice?", -2, False),
        ("Who wrote Pride and Prejudice", -0.05, False),
        ("Set a timer for five minutes.", -1, True),
        ("Pause timer.", -0.05, True),
        ("Pause timer.", -1, False),
        ("Thank you.", -0.05, False),
        ("Add yadbert to my shopping list.", -0.05, False),
        ("Who was the timer?", -0.05, True),
        ("Who was the timer?", -0.3, False),
        ("Sei stato espulso da questa conferenza.", -0.05, False),
        ("Qui a chanté The Wall?", -0.05, False),
    ],
)
def test_whisper_is_spared_only_what_is_clear_english(draft, text, least, is_final):
    assert draft(text, least).is_final == is_final


def test_a_call_that_is_set_to_english_needs_no_sign_of_it(draft):
    assert [draft("Sing a song.", only_english=it).is_final for it in (False, True)] == [False, True]


def test_a_call_that_is_set_to_english_takes_no_other_alphabet(draft):
    assert not draft("Эт ласт зэ аур.", only_english=True).is_final


def test_it_is_written_with_a_capital_and_with_split_words_joined(draft):
    assert draft("is plan B I like on the B B C?").text == "Is plan B I like on the BBC?"
    assert draft("Is day to day life dull to day?").text == "Is day to day life dull today?"


def test_a_lone_word_a_silence_and_too_few_words_for_the_sound_are_left_to_whisper(draft):
    assert [draft("Nein.", seconds=0.4), draft("Nein.", seconds=0), draft("")] == [None] * 3
    assert not draft("What time is it?", seconds=5).is_final


@pytest.mark.parametrize(
    ("plain", "guess", "is_taken"),
    [
        ("Get rid of the rice tamer.", "Get rid of the rice timer.", True),
        ("Who was the lion tamer?", "Who was the lion timer?", False),
        ("You have to go.", "What time is it?", False),
    ],
)
def test_the_phrases_change_a_reading_only_into_a_command_that_is_like_it(draft, plain, guess, is_taken):
    assert draft(plain, -1, [guess]).text == (guess if is_taken else plain)


@pytest.mark.parametrize(
    ("ours", "whispers", "kept"),
    [
        (
            "Where are the bells from",
            Transcript("Where are the bills from?", "en"),
            "Where are the bells from?",
        ),
        ("I would like a.", Transcript("I would like a...", "en"), "I would like a..."),
        ("Ha ha ha ha.", Transcript(""), None),
        ("I don't know.", Transcript("Oh yeah.", doubtful=True), None),
        ("Can each of our.", Transcript("こんにちは", "ja"), None),
        ("Агент лог ин.", Transcript("Agent logged in.", "en"), None),
        ("It was a cold.", Transcript("It was a cold and windy night at sea.", "en"), None),
        ("Add yadbert to my shopping list.", Transcript("Add yogurt to my shopping list.", "en"), None),
        (
            "Set a timer for nine minutes",
            Transcript("Set a timer for 5 minutes.", "en"),
            "Set a timer for nine minutes.",
        ),
    ],
)
def test_whisper_judges_the_sound_and_parakeet_keeps_the_words(ours, whispers, kept):
    result = reconcile(Draft(ours, HEARING.fit(ours), False), whispers, HEARING, "")
    assert result == (Transcript(kept, "en") if kept else whispers)


@pytest.mark.parametrize(
    ("whispers", "is_taken"), [("What's 900 minus 375?", True), ("What's 9-375?", False)]
)
def test_a_sum_that_has_lost_a_word_is_not_taken_from_whisper(whispers, is_taken):
    ours = Draft("What's nine hundred miners three hundred and seventy five?", Fit.NEAR, False)
    assert reconcile(ours, Transcript(whispers, "en"), HEARING, "").text == (
        whispers if is_taken else ours.text
    )


def test_a_reading_with_the_prompts_spelling_wins():
    ours, whispers = Draft("Please call Anna now.", Fit.NONE, True), Transcript("Please call Ana now.", "en")
    assert [reconcile(ours, whispers, None, it).text for it in ("Ana", "Bob")] == [whispers.text, ours.text]


@pytest.fixture(scope="module")
def stt():
    return make_handler("stt.faster-whisper", english="nvidia/parakeet-tdt-0.6b-v3")


def hear(stt, samples, **settings):
    [heard] = stt.process(iter([Audio(samples, 16_000)]), Job(Settings(**settings)))
    return heard


@pytest.mark.slow
def test_the_real_model_hears_clear_english_alone_and_leaves_whisper_the_rest(stt, say, monkeypatch):
    asked, once = [], Whisper._transcribe_once
    monkeypatch.setattr(Whisper, "_transcribe_once", lambda *it: asked.append(it) or once(*it))
    samples = say("Why is the sky blue in the morning?").samples
    assert hear(stt, samples) == Transcript("Why is the sky blue in the morning?", "en") and not asked
    for settings in ({"language": "fr"}, {"last_language": "fr"}, {"stt_prompt": "Ana"}):
        asked.clear()
        hear(stt, samples, **settings)
        assert asked


@pytest.mark.slow
def test_the_real_model_takes_long_speech_noise_and_silence(stt, say):
    sentence = say("The garden was quiet in the evening, and the birds had gone to sleep.").samples
    assert hear(stt, np.tile(sentence, 5)).text.lower().count("the birds had gone to sleep") == 5
    noise = np.random.default_rng(0).normal(0, 0.1, 8 * 16_000).astype(np.float32)
    for samples in (noise, noise[:1], noise[:0], speech(7), np.zeros(16_000, np.float32)):
        assert hear(stt, samples).text == ""
