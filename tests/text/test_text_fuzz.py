"""Text made of the pieces that the chunker treats specially. S2S_FUZZ=100000 makes it a long run."""

import os
import re
from importlib import import_module
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

from s2s import Job, Settings, Text
from s2s.text import Clauses, Speakable, addressed, is_backchannel, is_echo, speakable
from s2s.text.clauses import split_sentences

PIECES = [
    *" \n\t\r.,;:!?…—*_`~#>|-+[]()<>\"'$€£°/\\。，！」",
    *(
        "```",
        "<think>",
        "</think>",
        "<b>",
        "![",
        "](",
        "http://a.b/c",
        "www.",
        "*laughs*",
        "\n\n",
        "\n- ",
        "1.",
    ),
    *(
        "Dr.",
        "e.g.",
        "No.",
        " and ",
        "Word",
        " word",
        "I",
        "3.5",
        "007",
        "1,000",
        "555-1234",
        "2024-02-30",
        "km",
    ),
    *(
        "你好",
        "٣",
        "²",
        "½",
        "é",
        "e\u0301",
        "İ",
        "ß",
        "😀",
        "\u200d",
        "\u00a0",
        "\u3000",
        "\u2028",
        "\x00",
        "\x1c",
    ),
    *(
        "0",
        "1",
        "12",
        "2026",
        "3/4",
        "6:00",
        " PM",
        "%",
        "=",
        "^",
        "#",
        "IV",
        "Chapter ",
        "May ",
        " Mio. ",
        "e",
    ),
    *("\ud83d", "hey Jarvis", "x" * 150, "9" * 30),
]
texts = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=40).map("".join)
fuzz = settings(max_examples=int(os.environ.get("S2S_FUZZ", 100)))


def pieces(tokens, live):
    return [piece.text for piece in Clauses().process(map(Text, tokens), Job(Settings(live_text=live)))]


@fuzz
@given(texts, st.integers(1, 9), st.booleans())
def test_pieces_keep_every_word_wherever_the_tokens_break(text, size, live):
    whole = pieces([text], live)
    kept = text.encode(errors="ignore").decode()
    assert pieces([text[start : start + size] for start in range(0, len(text), size)], live) == whole
    assert all(piece.strip() for piece in whole)
    assert "".join(whole) == kept.strip()
    assert all(len(piece.strip()) <= 730 for piece in whole)


@fuzz
@example("\x00one \ud83d two", None)
@given(texts, st.sampled_from([None, "en", "de", "es", "fr", "zh", "ar"]))
def test_what_is_spoken_is_plain_text_that_any_tts_can_encode(text, language):
    job = Job(Settings(language=language))
    for piece in Speakable().process(Clauses().process(iter([Text(text)]), job), job):
        assert (piece.text + piece.written).encode()
        assert not re.search(r"[\x00-\x1f\x7f]", piece.text)
        assert not piece.text or any(map(str.isalnum, piece.text))


@fuzz
@given(texts)
def test_sentences_keep_every_word_and_any_transcript_can_be_judged(text):
    assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())
    assert {is_backchannel(text), is_echo(text, text)} <= {True, False}
    assert len(addressed(text, ["hey Jarvis", "你好"]) or "") <= len(text)


WORDS = ("a", "I", "and", "don't", "x-ray", "été", "www", "com", "Dr", "etc", "No", "Henry", "IV", "Chapter")
NEARLY_PLAIN = (*".,;:!?-'’ \n", ". ", ", ", "  ", "2", "π", "²", "_", "×", "&", "@")
prose = st.lists(
    st.tuples(st.sampled_from(WORDS), st.just(" ") | st.sampled_from(NEARLY_PLAIN)).map("".join), max_size=8
).map("".join)


def without_shortcut(module, pattern):
    return patch.object(import_module(f"s2s.text.{module}"), pattern, re.compile("(?!)"))


@fuzz
@example("Henry IV met Dr. Lee.", "", "en", False)
@example("IV", "Chapter ", "en", False)
@example("See www.a.org", "", "en", False)
@given(prose, prose, st.sampled_from([None, "en", "de", "fr"]), st.booleans())
def test_the_shortcut_for_plain_words_says_what_the_rules_would(text, before, language, from_llm):
    quick = speakable(text, language, {"com": "c.o. m"}, before=before, from_llm=from_llm)
    with without_shortcut("speakable", "_PLAIN_WORDS"):
        assert quick == speakable(text, language, {"com": "c.o. m"}, before=before, from_llm=from_llm)


@fuzz
@example("It rained all day, and so we stayed at home.", 20)
@example("It rained all day. We stayed at home.", 300)
@given(prose.map(str.strip), st.integers(8, 60))
def test_the_shortcut_for_one_sentence_splits_as_the_rules_would(text, max_chars):
    quick = list(split_sentences(text, max_chars))
    with without_shortcut("clauses", "_ONE_SENTENCE"):
        assert quick == list(split_sentences(text, max_chars))
