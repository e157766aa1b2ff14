"""The searches and the phrases that steer them, over a scripted transducer."""

import numpy as np
import pytest

from s2s_handlers.stt._parakeet.phrases import Phrases
from s2s_handlers.stt._parakeet.search import follow_likeliest, search


class Scripted:
    """A frame holds its own odds: one for each spelling, the blank, and then the durations."""

    spellings = (" add", " le", "aks", "eks", " bananas", ".")
    blank, durations, first_state = 6, (0, 1, 2), np.zeros(1)

    def predict(self, tokens, states):
        return [states, states]

    def join(self, frame, predictions):
        return [np.tile(part, (len(predictions), 1)) for part in np.split(frame, [7])]


def frame(chances, durations=(0, 1, 0)):
    tokens = [chances.get(name, 0) for name in (*Scripted.spellings, "")]
    return np.log(np.add([*tokens, *durations], 1e-9))


LEAKS = [
    frame({" add": 1}, durations=(0, 0, 1)),
    frame({" bananas": 1}),  # which the duration before it skips
    frame({"": 1}, durations=(1, 0, 0)),
    frame({" le": 1}),
    frame({"aks": 0.8, "eks": 0.2}),
    frame({".": 0.6, "": 0.4}),
]


def test_the_greedy_reading_is_as_sure_as_its_weakest_word():
    assert follow_likeliest(Scripted(), LEAKS) == ("add leaks.", pytest.approx(np.log(0.8)))


def test_a_search_ranks_texts_by_their_probability():
    paths = search(Scripted(), LEAKS, lambda text: 0)
    found = {path.text: round(np.exp(path.score), 2) for path in paths}
    assert list(found.items()) == [
        (" add leaks.", 0.48),
        (" add leaks", 0.32),
        (" add leeks.", 0.12),
        (" add leeks", 0.08),
    ]


def test_two_timings_of_one_text_add_up():
    frames = [frame({" add": 0.4, "": 0.6}), frame({" add": 0.4, "": 0.6})]
    best = search(Scripted(), frames, lambda text: 0)[0]
    assert (best.text, np.exp(best.score)) == (" add", pytest.approx(0.48))


def test_phrases_decide_between_two_close_readings():
    assert search(Scripted(), LEAKS, Phrases("Add milk.\nleeks").gain)[0].text == " add leeks."


def test_a_model_that_never_moves_on_is_moved_on():
    stuck = [frame({" add": 1}, durations=(1, 0, 0))] * 2
    assert follow_likeliest(Scripted(), stuck)[0].split() == ["add"] * 8
    assert search(Scripted(), stuck, lambda text: 0)[0].text.split() == ["add"] * 8


def test_phrases_favour_no_number_over_another():
    gain = Phrases("Set a timer for five minutes.\nSet a timer for 15 minutes.").gain
    gains = {gain(f"set a timer for {it} minutes ") for it in ("five", "nine", "fifteen", "fifty", "15", "7")}
    assert len(gains) == 1 and gains.pop() > gain("set a timer for fine minutes ")


def test_an_unfinished_word_gains_only_until_it_turns_out_to_be_another():
    gain = Phrases("Add flapjacks.").gain
    assert gain("add flap") > gain("add ") > gain("add flap ")
