import numpy as np
import pytest

from s2s import events
from s2s.transports.local.files import run_file_call
from s2s_pipelines import Assistant
from tests.fakes import fake_config, tone

QUICK = ["stt.delay_ms=0", "llm.delay_ms=0", "llm.token_ms=0", "tts.delay_ms=0", "llm.text=Here it is."]


def test_speech_up_to_the_last_sample_is_answered_and_the_reply_plays_to_its_end():
    seen = []
    with Assistant(fake_config(*QUICK)) as assistant, assistant.call(seen.append, output_rate=22_050) as call:
        played = run_file_call(call, tone(0.3, rate=11_025))
    (ending,) = [event for event in seen if isinstance(event, events.ReplyEnded)]
    assert (ending.outcome, ending.text) == ("completed", "Here it is.")
    sounding = np.flatnonzero(played.samples) / played.rate
    assert played.rate == 22_050
    assert sounding[0] > 0.3
    assert len(sounding) / played.rate == pytest.approx(len("Here it is.") / 15, abs=0.02)


def test_a_call_that_has_ended_does_not_hang_it():
    with Assistant(fake_config()) as assistant, assistant.call(lambda event: None) as call:
        call.close()
        assert run_file_call(call, tone(30)).seconds < 1
