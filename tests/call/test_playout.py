import threading

import numpy as np
import pytest

from s2s import Audio, Text
from s2s.call.playout import Playout, Speaker
from s2s.call.script import Script

RATE = 8000


def level(seconds, rate=RATE):
    return Audio(np.full(round(seconds * rate), 0.5, np.float32), rate)


@pytest.fixture
def notices():
    return []


@pytest.fixture
def playout(notices):
    return Playout(RATE, Script(), notices.append, lambda: None)


def test_it_is_silent_until_released_and_then_plays_every_sample(playout, notices):
    playout.write(Text("Hello there."))
    playout.write(level(1))
    playout.finish()
    assert len(playout.take(100)) == 0
    playout.play()
    assert np.array_equal(playout.take(2 * RATE), level(1).samples)
    assert notices == ["ready", "sounding", "text", "drained"]
    assert playout.stop() == (1.0, "Hello there.")


def test_the_position_has_moved_by_the_time_that_the_first_sound_is_announced():
    """The call's thread may look at once, and reports "thinking" while the position is 0."""
    positions = {}
    playout = Playout(RATE, Script(), lambda it: positions.setdefault(it, playout.position), lambda: None)
    playout.write(level(1))
    playout.play()
    playout.take(800)
    assert positions["sounding"] == 0.1


def test_a_pause_fades_out_and_a_resume_goes_on_from_there(playout):
    playout.write(level(1))
    playout.play()
    parts = [playout.take(800)]
    playout.pause()
    parts += [playout.take(50), playout.take(800)]
    assert len(playout.take(800)) == 0
    assert parts[-1][-1] == 0
    playout.play()
    played = np.concatenate([*parts, playout.take(RATE)])
    assert len(played) == RATE
    assert np.abs(np.diff(played)).max() < 0.01


def test_a_pause_that_comes_after_the_end_loses_no_text(playout):
    for item in (Text("Done."), level(1), Text("", " 🙂")):
        playout.write(item)
    playout.finish()
    playout.play()
    playout.take(RATE)
    playout.pause()
    assert playout.stop() == (1.0, "Done. 🙂")


def test_a_cut_keeps_whole_pieces_and_a_share_of_the_current_one(playout):
    for text in ("One two.", " aaa bbb ccc ddd", " Never heard."):
        playout.write(Text(text.strip(), text))
        playout.write(level(1))
    playout.play()
    playout.take(round(1.5 * RATE))
    assert playout.stop() == (1.5, "One two. aaa bbb")
    assert len(playout.take(RATE)) == 0


def test_a_piece_still_being_synthesised_is_not_taken_for_whole(playout):
    playout.write(Text("This sentence takes a good few seconds to say in full."))
    playout.write(level(0.4))
    playout.play()
    playout.take(RATE)
    assert playout.stop()[1] == "This"


def test_chinese_is_cut_by_the_character():
    script = Script()
    script.add_text(Text("今天天气很好。"))
    script.add_audio(level(1))
    script.finish()
    assert script.heard(0.5) == "今天天"


def test_a_number_takes_as_long_as_its_words():
    script = Script()
    script.add_text(
        Text("We paid seventy-seven dollars and seventy cents today", written="We paid $77.70 today")
    )
    script.add_audio(level(3))
    script.finish()
    assert [script.heard(at) for at in (0.4, 1.2, 2.4, 2.9)] == [
        "We paid",
        "We paid",
        "We paid $77.70",
        "We paid $77.70 today",
    ]


def test_running_dry_counts_once_and_refills_before_going_on(playout):
    playout.write(level(0.1))
    playout.play()
    assert [len(playout.take(RATE)) for _ in range(3)] == [800, 0, 0]
    playout.write(level(0.1))
    assert len(playout.take(RATE)) == 0
    playout.write(level(0.1))
    assert (len(playout.take(RATE)), playout.underruns) == (1600, 1)


def test_a_hole_within_one_read_is_an_underrun(playout):
    playout.write(level(0.1))
    playout.play()
    assert len(playout.take(1000)) == 800
    playout.write(level(1))
    assert (len(playout.take(1000)), len(playout.take(1000)), playout.underruns) == (1000, 1000, 1)


def test_silence_that_the_listener_cannot_hear_as_a_gap_is_no_underrun(playout):
    playout.play()
    playout.take(100)  # before the reply
    playout.write(level(1))
    playout.take(100)
    playout.pause()
    playout.take(RATE)
    playout.play()
    playout.take(RATE, ran_dry=True)  # after a pause
    playout.take(100)
    playout.write(level(1))
    assert len(playout.take(RATE, ran_dry=False)) == RATE  # the client still had some
    playout.take(100)  # after the last sound
    playout.finish()
    assert playout.underruns == 0


def test_resampling_loses_no_samples_at_the_end(playout):
    for _ in range(10):
        playout.write(level(0.1, 22_050))
    playout.finish()
    playout.play()
    assert len(playout.take(2 * RATE)) == RATE


def test_a_full_playout_holds_the_writer_until_it_is_stopped(playout):
    playout.write(level(11))
    writer = threading.Thread(target=playout.write, args=(level(1),))
    writer.start()
    writer.join(0.05)
    assert writer.is_alive()
    playout.stop()
    writer.join()


def test_a_stop_returns_the_final_position_even_against_a_reader(playout):
    playout.write(level(9))
    playout.play()
    taken = [len(playout.take(8))]
    reader = threading.Thread(target=lambda: taken.extend(iter(lambda: len(playout.take(8)), 0)))
    reader.start()
    seconds, _ = playout.stop()
    reader.join()
    assert sum(taken) == round(seconds * RATE)


def test_the_speaker_pads_with_silence_and_keeps_replies_apart(playout):
    speaker = Speaker(RATE)
    assert not speaker.read(10).any()
    playout.write(level(0.01))
    playout.play()
    speaker.connect("mine", playout)
    assert len(speaker.take(10, "another")) == 0
    assert speaker.read(100).tolist() == [0.5] * 80 + [0] * 20
