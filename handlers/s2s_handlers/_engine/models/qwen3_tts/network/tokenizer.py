"""Qwen2's byte-level BPE, for whole texts and for text that is still arriving."""

import json
import re
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from s2s_handlers._engine.common.config import CheckpointError

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501


def word_splitter() -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


class TextTokenizer:
    """Control tokens are not in its vocabulary, so no text can turn into one."""

    def __init__(self, folder: Path | str) -> None:
        try:
            added = json.loads(Path(folder, "tokenizer_config.json").read_bytes())["added_tokens_decoder"]
            bpe = models.BPE.from_file(str(Path(folder, "vocab.json")), str(Path(folder, "merges.txt")))
        except Exception as error:  # the library raises nothing narrower
            raise CheckpointError(f"Cannot read the text tokenizer in {folder}: {error}") from error
        self._bpe = Tokenizer(bpe)
        self._bpe.normalizer = normalizers.NFC()
        self._bpe.pre_tokenizer = word_splitter()
        self._controls = {token["content"]: int(code) for code, token in added.items()}
        self._unspeakable = re.compile("|".join([*map(re.escape, self._controls), "[\ud800-\udfff]"]))
        self.assistant_header = [self._controls["<|im_start|>"], *self.tokens("assistant\n")]

    def tokens(self, text: str) -> list[int]:
        return self._bpe.encode(text).ids

    def clean(self, text: str) -> str:
        """Without control strings, which would be read aloud, and halves of surrogate pairs."""
        return self._unspeakable.sub("", text)

    def encode(self, text: str) -> list[int]:
        return self.tokens(self.clean(text).strip())

    def user_turn(self, text: str) -> list[int]:
        body = self.tokens("user\n" + self.clean(text).strip())
        return [self._controls["<|im_start|>"], *body, self._controls["<|im_end|>"], *self.tokens("\n")]


class LiveText:
    """Gives the tokens of `TextTokenizer.encode`, however the text is cut, as soon as they are certain."""

    # Nothing later changes the tokens before a space that follows a word, or before the sentence
    # marks of scripts that have no spaces.
    _STABLE_PREFIX = re.compile(r".*(?:\S(?= )|[^\W_](?=[，。、！？；：]))", re.DOTALL)

    def __init__(self, tokenizer: TextTokenizer) -> None:
        self._tokenizer = tokenizer
        self._pending = ""
        self._started = False

    def add(self, fragment: str) -> list[int]:
        self._pending += fragment
        stable = self._STABLE_PREFIX.match(self._pending)
        return self._release(stable.end()) if stable else []

    def end(self) -> list[int]:
        return self._release(len(self._pending))

    def _release(self, count: int) -> list[int]:
        text = self._tokenizer.clean(self._pending[:count])
        text = text if self._started else text.lstrip()
        words = text.rstrip()  # a control string may have stood between the last word and the cut
        self._pending = text[len(words) :] + self._pending[count:]
        self._started = self._started or bool(words)
        return self._tokenizer.tokens(words)
