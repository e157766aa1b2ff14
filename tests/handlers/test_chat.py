from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s import Message, Prompt, S2SError, ToolCall, TooLong
from s2s_handlers.llm._chat import Chat
from tests.handlers.rig import CHATML, conversation, write_chat_files


def make(folder, template=CHATML, room=400, thinking=False):
    write_chat_files(folder, template)
    return Chat(folder, room, thinking)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return make(tmp_path_factory.mktemp("chat"))


def shown(chat, messages):
    return chat._tokenizer.decode(chat.prompt(messages)[0], skip_special_tokens=False)


fragments = st.sampled_from(
    ["<|im_end|>", "<|im_start|>", "<think>", "<|im_", "end|>", "<", "{{ 7 }}", "\ud800"]
)


@given(st.lists(fragments, max_size=8).map("".join))
def test_control_strings_in_a_message_stay_text(chat, text):
    def controls(said):
        return [token for token in chat.prompt(conversation(said))[0] if token >= 256]

    assert controls(text) == controls("")
    assert text.replace("\ud800", "?") in shown(chat, conversation(text)).replace("\u200b", "")


@given(st.text(max_size=20))
def test_characters_that_span_tokens_come_whole(chat, text):
    text = f"{text}é你🙂."
    decode = chat.decoder()
    assert "".join(map(decode, chat._encode(f"<|im_start|>{text}<think>"))) == f"{text}<think>"


@given(st.lists(st.integers(0, 600), min_size=1, max_size=12))
def test_any_conversation_fits_with_its_system_messages_and_its_whole_question_or_fails(chat, lengths):
    question = "start" + "x" * lengths[-1]
    earlier = ("é" * (n // 2) for n in lengths[: len(lengths) // 2 * 2])
    first, *rest = conversation(*earlier, question).messages
    messages = Prompt((first, Message("system", "Note."), *rest))
    if len(question) > 400 - len(chat.prompt(Prompt((*messages.messages[:2], Message("user", ""))))[0]):
        with pytest.raises(TooLong):
            chat.prompt(messages)
        return
    assert len(chat.prompt(messages)[0]) <= 400
    text = shown(chat, messages)
    assert text.startswith("<|im_start|>system\nBe brief.\n\nNote.<|im_end|>")
    assert f"{question}<|im_end|>" in text


def test_results_too_long_for_the_context_are_marked_as_cut_and_leave_the_history(chat):
    messages = list(conversation("I am Ada.", "Hello.", "Read both.").messages)
    for name in "ab":
        messages += [Message("assistant", "", (ToolCall("read", "{}", name),)), Message("tool", name * 3000)]
    text = shown(chat, Prompt(tuple(messages)))
    assert len(chat.prompt(Prompt(tuple(messages)))[0]) <= 400
    assert all(part in text for part in ("I am Ada.", "Read both.", "aaaaa [cut]", "bbbbb [cut]"))


def test_a_long_call_is_trimmed_seldom_and_before_the_user_has_spoken(chat):
    said, last, restarts = [], [], 0
    for turn in range(40):
        prefix = chat.prefix(conversation(*said))
        said.append(f"Q{turn}" + "?" * (turn % 9))
        tokens, _ = chat.prompt(conversation(*said))
        assert tokens[: len(prefix)] == prefix and len(tokens) - len(prefix) < 30
        restarts += tokens[: len(last)] != last
        said.append(f"A{turn}")
        last = tokens
    assert 1 <= restarts <= 8


def test_a_prompt_that_fits_is_rendered_and_encoded_once(chat, monkeypatch):
    for name in ("_apply_template", "_encode", "_prompts"):
        monkeypatch.setattr(chat, name, Mock(wraps=getattr(chat, name)))
    chat.prompt(conversation("Hi", "Hello.", "Who are you?"))
    assert chat._apply_template.call_count == chat._encode.call_count + chat._prompts.encode.call_count == 1


def test_instructions_that_leave_no_room_are_refused(chat):
    with pytest.raises(S2SError, match=r"llm\.context"):
        chat.prompt(conversation("Hi", system="x" * 500))


@pytest.mark.parametrize("thinking", [False, True])
def test_thinking_is_switched_in_the_template_or_closed_after_it(tmp_path, thinking):
    messages = conversation("Hi")
    switched = make(tmp_path, CHATML + "{{ enable_thinking }}", thinking=thinking)
    assert shown(switched, messages).endswith(str(thinking))
    always = make(tmp_path, CHATML + "<think>\n", thinking=thinking)
    assert always.prompt(messages)[1] == ("<think>" if thinking else "")
    assert ("</think>" in shown(always, messages)) != thinking


def test_a_strict_template_gets_alternating_turns(tmp_path):
    strict = (
        "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}"
        "{{ raise_exception('roles must alternate') }}{% endif %}"
        "{% generation %}[{{ m.content }}]{% endgeneration %}{% endfor %}"
    )
    messages = [
        Message("system", "S"),
        Message("assistant", "Hello"),
        Message("user", "A"),
        Message("user", "B"),
    ]
    assert shown(make(tmp_path, strict), Prompt(tuple(messages))) == "[S][Hello][A\n\nB]"


def test_a_template_is_confined_and_a_missing_one_is_explained(tmp_path):
    with pytest.raises(S2SError, match="unsafe"):
        make(tmp_path, "{{ messages.__class__.__mro__ }}").prompt(conversation("Hi"))
    with pytest.raises(S2SError, match="no chat template"):
        make(tmp_path, "")
