"""What the TTS is given for a request's text, and in which language."""

import json

import numpy as np
import pytest
from websockets.sync.client import connect

from tests.transports.speech.rig import PATH, ScriptedTTS, ask, decode, serving

WRITTEN = "Siobhan paid $8.25. Put <reasoning> in the prompt, then stop."


@pytest.fixture(scope="module")
def server():
    with serving(None, "pronounce.Siobhan=shiv-awn") as server:
        yield server


@pytest.fixture
def voice(server):
    server[1].tts = ScriptedTTS()
    return server[1].tts


def is_spoken_right(texts):
    spoken = " ".join(" ".join(texts).split())
    assert spoken.startswith("shiv-awn paid 8 dollars and 25 cents.")
    return "reasoning" in spoken and spoken.endswith("in the prompt, then stop.")


def test_a_request_is_made_fit_to_speak_and_keeps_every_word(server, voice, http):
    assert http.post(f"http://{server[0]}{PATH}", json=ask(WRITTEN)).status_code == 200
    assert is_spoken_right(voice.texts)


@pytest.mark.parametrize("live", [False, True])
def test_so_is_text_that_arrives_in_fragments(server, voice, live):
    voice.takes_live_text = live
    fragments = [WRITTEN[start : start + 5] for start in range(0, len(WRITTEN), 5)]
    with connect(f"ws://{server[0]}{PATH}/ws", subprotocols=["nari.speech.v1"], proxy=None) as socket:
        socket.send(json.dumps({"type": "request.start"}))
        for number, text in enumerate(fragments):
            socket.send(json.dumps({"type": "input_text.append", "sequence": number, "text": text}))
        socket.send(json.dumps({"type": "input_text.end", "sequence": len(fragments)}))
        assert json.loads(list(socket)[-1])["type"] == "response.done"
    assert is_spoken_right(["".join(voice.texts)] if live else voice.texts)


def test_paragraphs_have_a_pause_between_them(http, tts):
    samples = decode(http.post(PATH, json=ask("One ends. It ends here.\n\nTwo begins.")).content, "pcm")[0]
    assert tts.texts == ["One ends. It ends here.", "Two begins."]
    pause = samples[24_000:-24_000]
    assert len(pause) > 0.3 * 24_000 and not np.any(pause)


@pytest.mark.parametrize("language", ["de", "German", "de-AT"])
def test_a_language_that_the_voice_lacks_is_refused(http, tts, language):
    tts.languages = ["en", "fr"]
    refused = http.post(PATH, json=ask(language=language))
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "language")
    assert "It speaks: en, fr" in refused.json()["detail"]
    assert [http.post(PATH, json=ask(language=known)).status_code for known in ("fr", "auto")] == [200] * 2


def test_numbers_are_read_in_the_language_of_the_voice(http, tts):
    tts.languages = ["de"]
    http.post(PATH, json=ask("3-4 Tage"))
    assert tts.texts == ["3 bis 4 Tage"]
