"""Tokenises only what is new in a prompt. A long history would take milliseconds of every turn."""

from collections import deque
from typing import NamedTuple

from tokenizers import Tokenizer

_REMEMBERED_PROMPTS = 64  # a few for each of a process's calls


class _Prefix(NamedTuple):
    """An earlier prompt, up to its last special token."""

    text: str  # with that token
    length: int  # of the text before it
    tokens: list[int]  # before it


class PromptEncoder:
    """A tokenizer first cuts its text at the special tokens, so the tokens before one never change."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._special = {
            number: token.content
            for number, token in tokenizer.get_added_tokens_decoder().items()
            if token.special and not (token.normalized or token.single_word)  # those depend on their context
        }
        self._prefixes: deque[_Prefix] = deque(maxlen=_REMEMBERED_PROMPTS)

    def encode(self, text: str) -> list[int]:
        matches = (prefix for prefix in self._prefixes.copy() if text.startswith(prefix.text))
        known = max(matches, key=lambda prefix: prefix.length, default=_Prefix("", 0, []))
        # Of the tokenizer's methods, only those for a batch release the GIL.
        [rest] = self._tokenizer.encode_batch([text[known.length :]], add_special_tokens=False)
        new = rest.ids
        for index in reversed(range(1, len(new))):
            if (special := self._special.get(new[index])) and (span := rest.token_to_chars(index)):
                start, end = (known.length + offset for offset in span)
                if text[start:end] == special:  # <unk> stands for other text
                    self._prefixes.append(_Prefix(text[:end], start, known.tokens + new[:index]))
                    break
        return known.tokens + new
