"""What the skills tell an STT that is unsure, and which of its guesses they take."""

from dataclasses import replace

import pytest

from s2s.messages import Fit
from s2s_pipelines.skills.hearing import Hearing
from tests.pipelines.skills.rig import Caller, assistant
from tests.pipelines.skills.test_matching import SITUATION

HEARING = Hearing("Examples.", SITUATION)
WITH_NAMES = "Examples. Milk, eggs, call the dentist, the pasta timer, the rice timer."


@pytest.mark.parametrize(
    ("text", "confidence", "hint"),
    [
        ("Set a tea timer for four minutes.", -0.2, ""),
        ("Set a tea timer for four minutes.", -0.7, WITH_NAMES),
        ("Delete the race timer.", -0.2, WITH_NAMES),
        ("Take Milton off the shopping list.", -0.2, WITH_NAMES),
        ("Give rid of the timer.", -0.2, WITH_NAMES),
        ("This will be the shopping list for me.", -0.05, WITH_NAMES),
        ("Add mow the lawn to my to-do list.", -0.2, ""),
        ("Add dentist to my to-do list.", -0.2, ""),
        ("How does an egg timer work?", -0.05, ""),
        ("Tell me a joke.", -0.05, ""),
        ("Who wrote Pride and Prejudice?", -0.2, ""),
    ],
)
def test_only_what_may_be_a_misheard_request_is_read_again(text, confidence, hint):
    assert HEARING.hint(text, confidence) == hint


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Put leaks on the shopping list.", "leeks"),
        ("Put T on the shopping list.", "tea"),
        ("Add Mo the lawn to my to-do list.", "mow"),
        ("Set a pastor timer for 9 minutes.", "pasta"),
    ],
)
def test_an_odd_name_is_read_again_with_the_common_ones_that_sound_like_it(text, meant):
    assert meant in HEARING.hint(text, -0.05).lower()


@pytest.mark.parametrize(
    ("best", "other", "gap", "is_taken"),
    [
        ("How many grams are innate ounces?", "How many grams are in 8 ounces?", 2, True),
        ("How many grams are innate ounces?", "How many grams are in 8 ounces?", 3, False),
        ("Do you have the day state?", "Do you have today's date?", 1, True),
        ("Add pairs to my shopping list.", "Add pears to my shopping list.", 1, True),
        ("Add both a taxi to my to-do list.", "Add book a taxi to my to-do list.", 1, True),
        ("What is a reminder for?", "What is the reminder for?", 1, False),
        ("Add bins to my shopping list.", "Add beans to my shopping list.", 2, False),
        ("Set a timer for 15 minutes.", "Set a timer for 50 minutes.", 0.1, False),
        ("Delete the race timer.", "Delete the rice timer.", 1, True),
        ("Delete the race timer.", "Delete the rice timer.", 2, False),
        ("Pause the race timer.", "Pause the rice timer.", 2, True),
        ("Don't cancel the timer.", "Do cancel the timer.", 0.1, False),
        ("I set a timer for 5 minutes.", "Set a timer for 5 minutes.", 0.1, False),
        ("What time is it in Paris?", "What time is it?", 0.1, False),
        ("Who made the album never mind?", "Who made the album? Never mind.", 0.1, False),
    ],
)
def test_a_less_likely_guess_is_taken_only_if_it_is_close_and_makes_more_sense(best, other, gap, is_taken):
    assert HEARING.choose(best, {best: -1, other: -1 - gap}) == (other if is_taken else best)


@pytest.mark.parametrize(
    ("text", "fit"),
    [
        ("Set a tea timer for four minutes.", Fit.FULL),
        ("Add yadbert to my shopping list.", Fit.ODD),
        ("Get rid of the rice tamer.", Fit.NEAR),
        ("What do you get if you went forty eight and seventy six?", Fit.NEAR),
        ("Who wrote Pride and Prejudice?", Fit.NONE),
        ("I was reading about the old kings of France on the train.", Fit.NONE),
    ],
)
def test_how_much_a_text_is_like_a_command(text, fit):
    assert HEARING.fit(text) == fit
    assert Hearing("Examples.").fit(text) == Fit.NONE


def test_the_phrases_are_those_of_the_skills_that_are_on_and_the_callers_own_names():
    with assistant(skills=["lists"]) as home, Caller(home) as cook, Caller(home) as stranger:
        cook.ask("Add kohlrabi to my shopping list.")
        own, other = (home.settings.stt_expects(it.call.id, "en").phrases for it in (cook, stranger))
    assert "kohlrabi" in own.splitlines() and "kohlrabi" not in other
    assert "shopping list" in other and "Fahrenheit" not in other


def test_a_guess_neither_loses_the_wake_phrase_nor_gains_it():
    hearing = replace(HEARING, wake_phrases=["hey Otto"])
    best, lost, kept = (
        "Hey Otto, box the time?",
        "Hey, oh, so, what's the time?",
        "Hey Otto, what's the time?",
    )
    assert hearing.choose(best, {best: -1, lost: -1.1, kept: -2}) == kept
    asleep = "A photo box the time?"
    assert hearing.choose(asleep, {asleep: -1, kept: -1.1}) == asleep


def test_the_stt_expects_only_the_skills_that_are_on_and_only_in_their_language():
    with assistant(skills=["lists"]) as with_lists, assistant(skills=[]) as without:
        hint = with_lists.settings.stt_expects(None, "en").hint("Add jam.", -1)
        assert "shopping list" in hint and "timer" not in hint
        assert with_lists.settings.stt_expects(None, "fr") is None
        assert without.settings.stt_expects(None, "en") is None


def test_a_call_is_hinted_only_its_own_names_and_a_file_keeps_its_likeliest_words():
    best, other = "Box the time?", "What's the time?"
    with assistant() as home, Caller(home) as cook, Caller(home) as stranger:
        cook.ask("Set a risotto timer for 20 minutes.")
        expected = [home.settings.stt_expects(it, "en") for it in (cook.call.id, stranger.call.id, None)]
    assert ["risotto" in it.hint(best, -1) for it in expected] == [True, False, False]
    assert [it.choose(best, {best: -1, other: -2}) for it in expected] == [other, other, best]
