import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s import Job, S2SError, Settings, Text
from s2s.text import AnswerClauses, Clauses, Speakable, decode_text, is_backchannel, is_echo, is_wordless


def pieces(tokens, **settings):
    job = Job(Settings(**settings))
    return list(Speakable(from_llm=True).process(AnswerClauses().process(map(Text, tokens), job), job))


def spoken(text, **settings):
    return [piece.text for piece in pieces([text], **settings) if piece.text]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("No closing mark", ["No closing mark"]),
        ("Sure, I can. It is easy, so relax.", ["Sure,", "I can. It is easy, so relax."]),
        ("Dr. Lee paid 3.5 percent. Then he left.", ["Dr. Lee paid 3.5 percent.", "Then he left."]),
        (
            "Ask J. K. Rowling at No. 5 Main St. North. Go.",
            ["Ask J. K. Rowling at No. 5 Main St. North.", "Go."],
        ),
        ("About 1,000 live in the U.S. Virgin Islands.", ["About 1,000 live in the U.S. Virgin Islands."]),
        ('"Is it now?" she asked.', ['"Is it now?" she asked.']),
        ("No. That is wrong.", ["No.", "That is wrong."]),
        ('He said "go." Then he left.', ['He said "go."', "Then he left."]),
        (
            "It will be sunny all of today but it may rain.",
            ["It will be sunny all of today", "but it may rain."],
        ),
        ("你好，今天天气很好。我们出去吧！", ["你好，", "今天天气很好。", "我们出去吧！"]),
        ("「はい。」そうですね、行きましょう。", ["「はい。」", "そうですね、行きましょう。"]),
    ],
)
def test_where_pieces_end(text, expected):
    assert [piece.written.strip() for piece in pieces([text])] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("This is **very** _good_ 😀👍🏽.", "This is very good."),
        ("# Plan\n- one\n- two\n", "Plan one. two"),
        ("Steps:\n1. Boil water.\n2. Add tea.", "Steps: 1. Boil water. 2. Add tea."),
        ("See [the docs, part two](https://a.example/b.html) now.", "See the docs, part two now."),
        ("Run this:\n```sh\nrm a. B\n```\nDone.", "Run this: Done."),
        ("<think>Hmm. Let me see.</think>\n\nFour.", "Four."),
        ("<think>It never ends. ", ""),
        ("*laughs softly* That is *really* fun (sighs).", "That is really fun."),
        ("| a | b |\n|---|---|\n| 1 | x |", "a, b 1, x"),
        ("Use `my_name` for 2 * 3.", "Use my_name for 2 times 3."),
    ],
)
def test_only_the_words_are_spoken(text, expected):
    assert " ".join(spoken(text)) == expected


@pytest.mark.parametrize("text", ["word " * 400, "字" * 1000, "x" * 3000, "[" + "open " * 400])
def test_text_without_marks_is_split_all_the_same(text):
    assert max(map(len, spoken(text))) <= 725


def test_the_first_piece_leaves_as_soon_as_the_next_token_shows_that_it_ended():
    tokens = iter(map(Text, ["Good", " morning", ".", " How", " are", " you"]))
    clauses = AnswerClauses().process(tokens, Job())
    assert next(Speakable(from_llm=True).process(clauses, Job())).text == "Good morning."
    assert next(tokens) == Text(" are")


def test_a_live_tts_gets_words_that_join_up():
    assert spoken("Well, see [the map](http://a.example) *now*.", live_text=True) == [
        "Well,",
        " see",
        " the map now.",
    ]


parts = st.sampled_from(
    [
        *" \n.,!?*_`[]()<>。，😀字",
        "Dr.",
        "3.5",
        "word",
        "The",
        " and ",
        "```",
        "http://a.b",
        "$5",
        "1.",
        "e.g.",
    ]
)


@given(
    st.lists(parts | st.just("<think>x</think>") | st.just("<think>")).map("".join), st.data(), st.booleans()
)
def test_pieces_do_not_depend_on_where_tokens_break(text, data, live):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))))
    tokens = [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert pieces(tokens, live_text=live) == pieces([text], live_text=live)


@given(st.lists(parts | st.text(max_size=5), max_size=60).map("".join))
def test_the_pieces_are_the_whole_text(text):
    assert "".join(piece.text for piece in Clauses().process(iter([Text(text)]), Job())) == text.strip()


@pytest.mark.parametrize(
    "text", ["Mm-hm.", "Mhm", "Uh-huh.", "Okay, yeah.", "Ha ha ha!", "[laughs]", "I see.", "嗯"]
)
def test_backchannels(text):
    assert is_backchannel(text)


@pytest.mark.parametrize(
    "text", ["Stop.", "Wait", "No.", "Okay, stop.", "Yeah, but why?", "Hey", "Huh?", "He", "停"]
)
def test_interruptions(text):
    assert not is_backchannel(text)


def test_a_laugh_or_a_cry_is_not_words_but_a_hum_may_be_an_answer():
    assert all(map(is_wordless, ["Ha ha ha!", "AHHHHH", "(coughs)", "[Music] ♪", "...", ""]))
    assert not any(map(is_wordless, ["Mm-hm.", "Uh-huh", "A.", "Oh", "Ha, no.", "8", "He"]))


def test_our_own_words_are_echo_but_stop_never_is():
    assert is_echo("The bus will", "Well, the bus will stop here.")
    assert not is_echo("Stop.", "Well, the bus will stop here.")
    assert not is_echo("Which bus?", "Well, the bus will stop here.")


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_files_read_the_same_however_they_were_saved(encoding):
    assert decode_text("Café “two”\r\nlines\r".encode(encoding)) == "Café “two”\nlines\n"


def test_a_stray_zero_does_not_turn_text_into_utf16():
    assert decode_text(b"Plain\0 text") == "Plain text"


def test_binary_is_refused():
    with pytest.raises(S2SError, match="UTF-8"):
        decode_text(bytes(16) + b"\xff\x81")
