from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from s2s_handlers.llm._prompt_encoder import PromptEncoder

LETTERS = ["<unk>", "a", "b", " ", "▁", "Ġ"]
MERGES = [("a", "b"), ("a", "a"), (" ", "a"), ("▁", "a"), ("Ġ", "a"), ("Ġ", "Ġ")]
SPECIAL = [
    AddedToken("<unk>", special=True, normalized=False),
    AddedToken("<s>", special=True, normalized=False),
    AddedToken("<l>", special=True, normalized=False, lstrip=True),
    AddedToken("<r>", special=True, normalized=False, rstrip=True),
    AddedToken("<n>", special=True, normalized=True),
    AddedToken("<w>", special=True, normalized=False, single_word=True),
]


def make(family):
    vocabulary = {token: number for number, token in enumerate(LETTERS + list(map("".join, MERGES)))}
    tokenizer = Tokenizer(models.BPE(vocabulary, MERGES, unk_token="<unk>"))
    if family == "byte-level":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif family == "metaspace":  # only the very start of a text gets a space
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    else:
        tokenizer.normalizer = normalizers.Prepend("▁")
    tokenizer.add_tokens(SPECIAL)
    return tokenizer


texts = st.lists(st.sampled_from(["a", "b", " ", "🙂", *(it.content for it in SPECIAL)]), max_size=6).map(
    "".join
)


@pytest.mark.parametrize("family", ["byte-level", "metaspace", "prepend"])
@given(st.lists(st.tuples(st.integers(0, 5), texts), max_size=8))
def test_a_prompt_has_the_same_tokens_whatever_came_before_it(family, edits):
    tokenizer, text = make(family), ""
    encoder = PromptEncoder(tokenizer)
    for removed, added in edits:
        text = text[: len(text) - removed] + added
        tokens = encoder.encode(text)
        assert tokens == tokenizer.encode(text, add_special_tokens=False).ids
        tokens.clear()  # the list is the caller's


def test_only_the_end_of_a_longer_prompt_is_tokenised():
    tokenizer = Mock(wraps=make("byte-level"))
    encoder = PromptEncoder(tokenizer)
    for text in ("<s>ab<s>aa<s>", "<s>another call<s>", "<s>ab<s>aa<s>ba<s>"):
        encoder.encode(text)
    assert tokenizer.encode_batch.call_args.args == (["<s>ba<s>"],)
