"""A call whose voice lacks the caller's language, or cannot end a sentence."""

import pytest

from s2s import Audio, CutShort, Handler, events
from tests.call.rig import Caller
from tests.fakes import tone


class Voice(Handler):
    def __init__(self, languages=(), failures=0):
        self.languages, self.failures, self.texts = languages, failures, []

    def process(self, items, job):
        for item in items:
            self.texts.append(item.text.strip())
            yield item
            yield Audio(tone(0.1).samples, 16_000)
            if "two" in item.text and self.failures:
                self.failures -= 1
                raise CutShort("it went on and on")


def answer(caller: Caller):
    caller.say("Hello there.")  # which the STT hears as French
    return caller.wait(events.ReplyEnded, playing=True)


@pytest.mark.parametrize(("languages", "told"), [(["de"], "German"), (["en", "fr"], None), ([], None)])
def test_the_llm_is_told_to_answer_in_a_language_that_the_voice_speaks(caller, languages, told):
    answer(call := caller(tts=Voice(languages)))
    *instructions, question = call.llm.prompts[-1]
    assert question == "Hello there."
    assert [f"answer in {told}" in text for text in instructions] == ([True] if told else [])
    assert call.llm.settings[-1].language == ("de" if told else "fr")


def test_a_sentence_that_does_not_end_is_said_again_and_the_reply_goes_on(caller):
    voice = Voice(failures=1)
    ending = answer(call := caller(tts=voice))
    assert voice.texts == ["One two three four."] * 2 + ["Five six seven eight nine ten."]
    assert (ending.outcome, ending.text) == ("completed", call.llm.answer)
    assert len(call.all(events.Recovered)) == 1


def test_a_second_failure_is_a_fault(caller):
    assert answer(call := caller(tts=Voice(failures=2))).outcome == "failed"
    assert call.all(events.Fault)[0].message == "tts failed: it could not finish a sentence"
