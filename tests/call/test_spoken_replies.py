"""What a call speaks, and what it keeps."""

import threading

from s2s import Handler, Text, events
from s2s.text import reasoning
from s2s_pipelines.bench.stages import FixedTTS
from tests.waiting import wait_until


class NotingTTS(FixedTTS):
    def __init__(self, languages=()):
        super().__init__(delay_ms=0)
        self.texts, self.languages = [], languages

    def process(self, items, job):
        return super().process((self.texts.append(item.text) or item for item in items), job)


class Shouting(Handler):
    def process(self, items, job):
        return (Text(item.text.upper()) for item in items)


def test_the_voice_gets_the_spoken_form_and_the_history_the_written_one(caller):
    tts = NotingTTS()
    talk = caller(answer="Siobhan paid **£2.3M**.", tts=tts, pronounce={"Siobhan": "shiv-awn"})
    talk.call.ask("How much?")
    assert talk.wait(events.ReplyEnded, playing=True).text == "Siobhan paid **£2.3M**."
    assert tts.texts == ["shiv-awn paid 2.3 million pounds."]


def test_barge_in_cuts_the_written_text_at_what_was_heard(caller):
    talk = caller(answer="It costs $8.25 at www.example.com until 6:00 PM on every day of this week.")
    talk.call.ask("How much?")
    talk.wait(events.ReplyStarted)
    talk.play(2.0)
    talk.call.cancel()
    heard = talk.wait(events.ReplyEnded).text
    assert heard.startswith("It costs $8.25") and "week" not in heard


def test_say_keeps_every_word_and_passes_after_llm_by(caller):
    tts = NotingTTS(["de"])
    talk = caller(tts=tts, after_llm=[Shouting()])
    talk.call.say("<reasoning> 3-4 (sighs)")
    assert talk.wait(events.ReplyEnded, playing=True).text == "<reasoning> 3-4 (sighs)"
    assert tts.texts == ["reasoning 3 bis 4 (sighs)"]


def test_reasoning_that_shows_only_at_its_end_is_taken_back(caller, caplog):
    class Rambling(Handler):
        def process(self, items, job):
            yield Text("The user wants a sum, so I should think about it for a good while. " * 20 + "Right")
            begun.wait(30)
            yield from map(Text, ["\n</th", "ink>\n\nIt is", " four."])

    reasoning._warn_once.cache_clear()
    begun, tts = threading.Event(), NotingTTS()
    talk = caller(llm=Rambling(), tts=tts)
    talk.call.ask("Two and two?")
    talk.wait(events.ReplyStarted)
    talk.play(0.5)
    begun.set()
    wait_until(lambda: "It is four." in tts.texts)
    ended = talk.wait(events.ReplyEnded, playing=True)
    assert (ended.outcome, ended.text) == ("completed", "It is four.")
    assert ended.seconds < 2 and len(tts.texts) < 10
    talk.call.ask("Again?")
    assert talk.wait(events.ReplyEnded, 2, playing=True).text == "It is four."
    assert caplog.text.count("--reasoning-parser") == 1


def test_a_reply_that_is_all_reasoning_is_a_fault_in_any_tag(caller):
    talk = caller(answer="[THINK]Hmm.[/THINK]")
    talk.call.ask("Two and two?")
    assert talk.wait(events.ReplyEnded, playing=True).outcome == "failed"
