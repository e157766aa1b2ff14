"""Feeds one utterance from fragments of text, as they arrive."""

import threading
from collections import deque
from collections.abc import Iterator

from s2s import Text
from s2s_handlers._engine.models.qwen3_tts.client import Stream
from s2s_handlers._engine.models.qwen3_tts.network.tokenizer import LiveText, TextTokenizer

TOKENS_PER_SECOND = 3.5  # of ordinary speech


class LiveFeed:
    def __init__(self, items: Iterator[Text], tokenizer: TextTokenizer) -> None:
        self.tokens: list[int] = []
        self.finished = False
        self.has_words = False
        self.error: Exception | None = None  # what reading the items raised
        self._items, self._text = items, LiveText(tokenizer)
        self._unspoken: deque[tuple[int, Text]] = deque()  # each with the count of the tokens before it

    def wait_for(self, count: int) -> None:
        while not self.finished and not (self.has_words and len(self.tokens) >= count):
            self._read()

    def start(self, stream: Stream) -> None:
        """Pass the rest to the stream from a thread, since the caller's is busy with the audio."""

        def feed() -> None:
            try:
                while not self.finished and not stream.stop:
                    if (tokens := self._read()) or self.finished:
                        stream.append(tokens, final=self.finished)
            except Exception as error:
                self.error = error
                stream.cancel()

        threading.Thread(target=feed, name="s2s-qwen3-text", daemon=True).start()

    def spoken_by(self, seconds: float) -> Iterator[Text]:
        """Yield the fragments that the speech has reached. This is an estimate: the talker reads ahead."""
        while self._unspoken and self._unspoken[0][0] <= seconds * TOKENS_PER_SECOND:
            yield self._unspoken.popleft()[1]

    def _read(self) -> list[int]:
        item = next(self._items, None)
        if item is not None:
            self._unspoken.append((len(self.tokens), item))
            self.has_words = self.has_words or has_words(item.text)
        tokens = self._text.end() if item is None else self._text.add(item.text)
        self.tokens += tokens
        self.finished = item is None
        return tokens


def has_words(text: str) -> bool:
    """Text without words is not sent to the model, which would produce silence or babble."""
    return any(map(str.isalnum, text))
