"""The talker's first rows for every voice mode, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .config import FRAME_CODES, ModelConfig
from .tokenizer import TextTokenizer

NO_CODE = -1
Codes = NDArray[np.int64]
Vector = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Voice:
    """A built-in speaker, a clone, or neither (voice design). An in-context clone has all of its fields."""

    speaker: str | None = None
    vector: Vector | None = None  # from the speaker encoder
    frames: Codes | None = None  # the recording, [frames, 16]
    transcript: str = ""


@dataclass(frozen=True, eq=False)
class Prompt:
    """A row is a text id and 16 codes, whose vectors are summed. Each later row takes an id from `queued`."""

    rows: Sequence[Sequence[int]]  # NO_CODE adds nothing, and the first code may be a special id
    queued: tuple[int, ...]  # once the text has ended and these are used up, `Ids.text_pad` follows
    prefix_rows: int  # this many rows depend on the voice, language and instruction alone
    speaker: Vector | None = None  # added to `speaker_row`
    reference: Codes | None = None  # frames for the codec to decode first, and discard

    @property
    def speaker_row(self) -> int:
        return self.prefix_rows - 2


def single_code_frame(code: int) -> list[int]:
    return [code] + [NO_CODE] * (FRAME_CODES - 1)


class PromptBuilder:
    def __init__(self, config: ModelConfig, tokenizer: TextTokenizer) -> None:
        self.config = config
        self.tokenizer = tokenizer

    def tokens_to_start(self, voice: Voice) -> int:
        """How many tokens of an unfinished text the first rows need."""
        if voice.frames is None:
            return 1
        return max(1, 1 + len(voice.frames) - len(self.tokenizer.encode(voice.transcript)))

    def build(
        self,
        tokens: Sequence[int],
        voice: Voice,
        language: str = "auto",
        instruction: str = "",
        *,
        streamed: bool = False,
        finished: bool = True,
    ) -> Prompt:
        """If the text is not `finished`, it must be `streamed`. More tokens and `Ids.text_end` follow."""
        ids = self.config.ids
        text = [*(self.tokenizer.user_turn(instruction) if instruction else [])]
        text += self.tokenizer.assistant_header
        tags = self._tags(voice, language)
        codes = [NO_CODE] * len(text) + tags + [ids.pad]
        text += [ids.text_pad] * len(tags) + [ids.text_start]
        prefix_rows = len(text)

        frames = [] if voice.frames is None else voice.frames.tolist()
        words = [*(self.tokenizer.encode(voice.transcript) if frames else []), *tokens]
        words += [ids.text_end] if finished else []
        audio_rows = 1 + len(frames)
        if streamed:
            words, queued = words[:audio_rows], words[audio_rows:]
            text += words + [ids.text_pad] * (audio_rows - len(words))
        else:
            queued = []
            text += words + [ids.text_pad] * audio_rows
            codes += [ids.pad] * len(words)
        codes.append(ids.start)

        frames = [*map(single_code_frame, codes), *frames]
        rows = [[token, *frame] for token, frame in zip(text, frames, strict=True)]
        return Prompt(rows, tuple(queued), prefix_rows, voice.vector, voice.frames)

    def _tags(self, voice: Voice, language: str) -> list[int]:
        config, ids = self.config, self.config.ids
        if language in ("auto", "chinese"):
            language = config.dialects.get(voice.speaker or "", language)
        if language == "auto":
            tags = [ids.no_think, ids.think_open, ids.think_close]
        else:
            tags = [ids.think, ids.think_open, config.languages[language], ids.think_close]
        if voice.speaker is not None:
            tags.append(config.speakers[voice.speaker])
        elif voice.vector is not None:
            tags.append(NO_CODE)
        return tags
